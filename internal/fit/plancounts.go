package fit

// A plan has its own copy of each count that it has asked about. It adds its pods to those as it goes, so that a try
// costs no more for the tries before it.

// plannedCounts is a counter's counts with a plan's pods. It is right until that counter or a node changes.
type plannedCounts struct {
	domainCounts
	version, epoch uint64
}

func (p *Plan) countsOf(c *counter) *plannedCounts {
	if own := p.counts[c]; own != nil && own.version == c.all.changes && own.epoch == p.x.allowed.epoch {
		return own
	}
	return nil
}

// supposing calls look while a query's counters have the plan's counts.
func (p *Plan) supposing(q *query, look func()) {
	for _, c := range q.counters {
		if p.countsOf(c) == nil {
			p.recount(c)
		}
	}
	swap := func() {
		for _, c := range q.counters {
			own := p.counts[c]
			c.all, own.domainCounts = own.domainCounts, c.all
		}
	}
	swap()
	look()
	swap()
}

func (p *Plan) recount(c *counter) {
	own := &plannedCounts{c.all.clone(), c.all.changes, p.x.allowed.epoch}
	p.counts[c] = own
	p.visitCandidates(c, func(pods *cohort) {
		if !p.x.selects(c, pods) {
			return
		}
		for _, placed := range pods.held {
			own.add(1, c.domainOf(placed))
		}
		for _, gone := range pods.bound { // since its try it may have got other labels, or gone in fact
			if gone.cohort != nil && p.x.selects(c, gone.cohort) {
				own.add(-1, c.domainOf(gone))
			}
		}
	})
}

// count tells the plan's counts of a pod that it has placed, or with -1 of one that it takes as gone.
func (p *Plan) count(n int32, pod *placement) {
	if pod.cohort == nil || len(p.counts) == 0 {
		return
	}
	p.x.visitCounters(pod.cohort, func(c *counter) {
		if own := p.countsOf(c); own != nil {
			own.add(n, c.domainOf(pod))
		}
	})
}
