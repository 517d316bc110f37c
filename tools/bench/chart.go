package main

import (
	"bytes"
	_ "embed"
	"errors"
	"html/template"
	"os"
	"slices"
	"strings"
)

//go:embed chart.svg.tmpl
var chartTemplate string

// The chart's measures, in pixels.
const (
	chartTop, rowHeight = 44, 24
	barsLeft, barsWidth = 250, 440
)

// bar says how many times etcd's requests a system serves with the same processor time.
type bar struct {
	Name  string
	Times float64
	Y     int
	Width float64
}

// drawChart draws a bar for each workload, for the first system that is not etcd.
func drawChart(path string, results *table) error {
	i := slices.IndexFunc(results.systems, func(s string) bool { return s != control })
	var bars []bar
	longest := 1.0
	for _, f := range results.figures {
		name, drawn := strings.CutSuffix(f.name, processorEach)
		if !drawn || i < 0 {
			continue
		}
		if ratios := results.ratios(f, results.systems[i]); len(ratios) > 0 {
			times := 1 / median.of(ratios)
			bars, longest = append(bars, bar{Name: name, Times: times, Y: chartTop + rowHeight*len(bars)}), max(longest, times)
		}
	}
	if len(bars) == 0 {
		return errors.New("a chart needs a workload that both etcd and Rung have run")
	}
	for i := range bars {
		bars[i].Width = barsWidth * bars[i].Times / longest
	}
	var drawn bytes.Buffer
	err := template.Must(template.New("").Parse(chartTemplate)).Execute(&drawn, struct {
		Bars                 []bar
		Left, Bottom, Height int
		Etcd                 float64
	}{bars, barsLeft, chartTop + rowHeight*len(bars), chartTop + rowHeight*(len(bars)+1), barsWidth / longest})
	if err != nil {
		return err
	}
	return os.WriteFile(path, drawn.Bytes(), 0o644)
}
