package rig

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// fetch makes one plain HTTP request. Any status but 200 is an error, which
// comes with the body.
func fetch(ctx context.Context, host Host, method, url, body string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Close = true // an idle connection would count among the server's goroutines
	client := http.Client{Transport: &http.Transport{DialContext: Dialer(host)}}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s %s: %s: %s", method, url, response.Status, bytes.TrimSpace(data))
	}
	return data, err
}

// Admin is the plain HTTP port of a proxy or an agent.
type Admin struct {
	AdminAddr string

	host Host // nil for here
}

// AdminURL returns the port's URL, without a path.
func (a Admin) AdminURL() string { return "http://" + a.AdminAddr }

// Get returns the body at a path. Any status but 200 is an error.
func (a Admin) Get(ctx context.Context, path string) (string, error) {
	body, err := fetch(ctx, a.host, http.MethodGet, a.AdminURL()+path, "")
	return string(body), err
}

// Ready returns nil if /readyz passes.
func (a Admin) Ready(ctx context.Context) error {
	_, err := a.Get(ctx, "/readyz")
	return err
}

// Metrics scrapes /metrics.
func (a Admin) Metrics(ctx context.Context) (Metrics, error) {
	text, err := a.Get(ctx, "/metrics")
	if err != nil {
		return nil, err
	}
	return ParseMetrics(text)
}

// Metric scrapes /metrics and returns the Sum of one metric.
func (a Admin) Metric(ctx context.Context, name string, labelPairs ...string) (float64, error) {
	metrics, err := a.Metrics(ctx)
	return metrics.Sum(name, labelPairs...), err
}

// Metrics are the samples of one scrape. Histograms appear as they do in the
// text, as NAME_count, NAME_sum and NAME_bucket.
type Metrics []*model.Sample

// ParseMetrics reads Prometheus's text format.
func ParseMetrics(text string) (Metrics, error) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text))
	if err != nil {
		return nil, fmt.Errorf("parse metrics: %w", err)
	}
	samples, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, slices.Collect(maps.Values(families))...)
	return Metrics(samples), err
}

// Select returns the samples that have a name and the labels given as key,
// value, key, value.
func (m Metrics) Select(name string, labelPairs ...string) Metrics {
	pairs := append([]string{model.MetricNameLabel, name}, labelPairs...)
	return slices.DeleteFunc(slices.Clone(m), func(sample *model.Sample) bool {
		for pair := range slices.Chunk(pairs, 2) {
			if string(sample.Metric[model.LabelName(pair[0])]) != pair[1] {
				return true
			}
		}
		return false
	})
}

// Sum adds up what Select returns. It is 0 for a metric that is absent, so a
// test that expects no change should first see the metric rise.
func (m Metrics) Sum(name string, labelPairs ...string) float64 {
	var sum float64
	for _, sample := range m.Select(name, labelPairs...) {
		sum += float64(sample.Value)
	}
	return sum
}
