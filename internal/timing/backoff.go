package timing

import "time"

// Backoff spaces out attempts. Its zero value allows one at once.
type Backoff struct {
	Until  time.Time
	Length time.Duration
}

// Waiting reports whether it is too soon.
func (b *Backoff) Waiting(now time.Time) bool { return now.Before(b.Until) }

// Extend starts a wait that is twice the last, within the bounds of a pace.
func (b *Backoff) Extend(now time.Time, pace Pace) {
	b.Length = min(max(2*b.Length, pace.First), pace.Longest)
	b.Until = now.Add(b.Length)
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// Sooner returns the sooner of two times. It takes a zero time for never.
func Sooner(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// Happened dates what was not seen to happen. A timestamp is rounded down, and its clock may be ahead of ours.
func Happened(unixSeconds int64, now time.Time) time.Time {
	return Sooner(time.Unix(unixSeconds+1, 0), now)
}
