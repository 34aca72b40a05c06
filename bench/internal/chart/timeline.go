package chart

import "fmt"

// Phase is a named interval of a timeline, in seconds. It is shaded if Unhealthy is set.
type Phase struct {
	Name      string
	From, To  float64
	Unhealthy bool
}

// Timeline draws the panels side by side over the same phases. A point's Load
// is its time in seconds, and its Goodput a percentage of the reads sent then.
func Timeline(title string, phases []Phase, panels []Panel) []byte {
	return draw(title, panels, func(p plot, panel Panel) {
		for _, phase := range phases {
			if phase.Unhealthy {
				fmt.Fprintf(p, "<path d=\"M%.1f %dH%.1fV%dH%.1fz\" fill=\"#fbeee6\" stroke=\"#fff\" stroke-width=\"2\"/>\n",
					p.x(phase.From), top, p.x(phase.To), bottom, p.x(phase.From))
			}
			p.text(p.x((phase.From+phase.To)/2), top+12, "middle", phase.Name)
			p.text(p.x(phase.From), bottom+18, "middle", fmt.Sprintf("%.3gs", phase.From))
		}
		p.frame(panel.Title, "time, and the state of the dependency", "fraction of reads")
		for i, line := range panel.Lines {
			p.line(i, i+1, line) // the first style is too faint for a panel of two lines
		}
	})
}
