// Package chart draws goodput against offered load, and timelines, as SVG.
package chart

import (
	"bytes"
	"fmt"
	"html"
	"math"
)

// Panel is one plot.
type Panel struct {
	Title string
	Lines []Line
}

// Line is one data series. Its index in the panel sets its colour and dash pattern.
type Line struct {
	Name   string
	Points []Point
}

// Point is a Load as a multiple of capacity, and a Goodput as a percentage of it.
type Point struct{ Load, Goodput float64 }

const (
	panelWidth, height       = 440, 330
	left, right, top, bottom = 60, 420, 40, 250
	maxGoodput               = 110
)

// Goodput draws the panels side by side.
func Goodput(panels []Panel) []byte {
	return draw("Goodput against offered load", panels, func(p plot, panel Panel) {
		p.frame(panel.Title, "offered load, of capacity", "goodput, of capacity")
		for load := 0.0; load <= p.maxLoad; load++ {
			p.text(p.x(load), bottom+18, "middle", fmt.Sprintf("%gx", load))
		}
		for i, line := range panel.Lines {
			p.line(i, i, Line{line.Name, append([]Point{{}}, line.Points...)}) // no load, no goodput
		}
	})
}

func draw(title string, panels []Panel, fill func(plot, Panel)) []byte {
	var b bytes.Buffer
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12" fill="#222">
<title>%s</title>
<rect width="100%%" height="100%%" fill="#fff"/>
`, panelWidth*len(panels), height, html.EscapeString(title))
	for i, panel := range panels {
		fmt.Fprintf(&b, "<g transform=\"translate(%d)\">\n", i*panelWidth)
		fill(plot{&b, panel.maxLoad()}, panel)
		b.WriteString("</g>\n")
	}
	b.WriteString("</svg>\n")
	return b.Bytes()
}

func (p Panel) maxLoad() float64 {
	maximum := 1.0
	for _, line := range p.Lines {
		for _, point := range line.Points {
			maximum = max(maximum, math.Ceil(point.Load))
		}
	}
	return maximum
}

type plot struct {
	*bytes.Buffer
	maxLoad float64
}

func (p plot) x(load float64) float64    { return left + (right-left)*load/p.maxLoad }
func (p plot) y(goodput float64) float64 { return bottom - (bottom-top)*goodput/maxGoodput }

func (p plot) text(x, y float64, anchor, s string) {
	fmt.Fprintf(p, "<text x=\"%.0f\" y=\"%.0f\" text-anchor=%q>%s</text>\n", x, y, anchor, html.EscapeString(s))
}

func (p plot) frame(title, xLabel, yLabel string) {
	p.text((left+right)/2, top-16, "middle", title)
	for goodput := 0.0; goodput <= 100; goodput += 25 {
		fmt.Fprintf(p, "<path d=\"M%d %.1fH%d\" stroke=\"#ddd\"/>\n", left, p.y(goodput), right)
		p.text(left-6, p.y(goodput)+4, "end", fmt.Sprintf("%g%%", goodput))
	}
	p.text((left+right)/2, bottom+38, "middle", xLabel)
	p.WriteString("<g transform=\"rotate(-90)\">")
	p.text(-(top+bottom)/2, 16, "middle", yLabel)
	p.WriteString("</g>\n")
}

// line draws a line, and its entry as the i-th of the legend.
func (p plot) line(i, style int, line Line) {
	styles := []string{`stroke="#777" stroke-dasharray="2 3"`, `stroke="#d55e00" stroke-dasharray="7 4"`, `stroke="#0072b2"`}
	legendX, legendY := float64(left+125*i), float64(height-18)
	fmt.Fprintf(p, `<path fill="none" stroke-width="2" %s d="M%.0f %.0fh24M`, styles[style%len(styles)], legendX, legendY)
	for _, point := range line.Points {
		fmt.Fprintf(p, " %.1f %.1f", p.x(point.Load), p.y(point.Goodput))
	}
	p.WriteString("\"/>\n")
	p.text(legendX+30, legendY+4, "start", line.Name)
}
