package savings

import (
	_ "embed"
	htmltemplate "html/template"
	"io"
	"strconv"

	"github.com/spillway-k8s/spillway/internal/cli/term"
)

//go:embed report.html
var pageSource string

// page is what report.html shows.
type page struct {
	view
	Report   *Report
	Pictures []picture
}

// picture is one pool's nodes, at each stage.
type picture struct {
	Pool   string
	Stages []stagePicture
	// Dense is set if there are so many that they are drawn small.
	Dense bool
}

type stagePicture struct {
	Title, Caption string
	Boxes          []box
}

// box is a node. Change is "added", "removed" or empty.
type box struct {
	Title, Change string
	PercentFull   int
}

// WriteHTML writes the report as one page that loads nothing. Text from the cluster passes through term.Safe as well as
// the template's escaping, since an invisible character could reorder the text around it.
func WriteHTML(w io.Writer, r *Report) error {
	t, err := htmltemplate.New("report").Funcs(htmltemplate.FuncMap{"safe": term.Safe}).Parse(pageSource)
	if err != nil {
		return err
	}
	p := page{view: r.view(limits{namespaces: 50, workloadsEach: 10, blockers: 20}), Report: r}
	for i := range r.Pools {
		p.Pictures = append(p.Pictures, pictureOf(&r.Pools[i]))
	}
	return t.Execute(w, p)
}

func pictureOf(pool *Pool) picture {
	p := picture{Pool: pool.Name, Dense: len(pool.Nodes) > 60}
	for i, title := range stageTitles {
		usage := pool.All()[i]
		stage := stagePicture{Title: title, Caption: term.Count(usage.Nodes, "node") + ", " + cores(usage.MilliCPU)}
		for _, n := range pool.Nodes {
			name, full := n.Name+": "+cores(n.MilliCPU)+", ", n.All()[i]
			switch {
			case full == nil && n.Now != nil:
				stage.Boxes = append(stage.Boxes, box{Title: name + "removed", Change: "removed"})
			case full != nil:
				b := box{Title: name + strconv.Itoa(*full) + "% full", PercentFull: *full}
				if n.Now == nil {
					b.Change = "added"
				}
				stage.Boxes = append(stage.Boxes, b)
			}
		}
		p.Stages = append(p.Stages, stage)
	}
	return p
}
