// Package observe tests the dashboards, the alert rules and the manual's list of
// metrics against a real Prometheus that scrapes real proxies and agents.
package observe

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/prometheus/common/model"

	"edgeproxy.io/edgeproxy/test/rig"
)

type server struct{ rig.Admin }

func startPrometheus(t *testing.T, rules string, proxies, agents []string) server {
	t.Helper()
	dir, addr := t.TempDir(), rig.Must(rig.FreeAddr())(t)
	job := func(name string, targets []string) map[string]any {
		return map[string]any{"job_name": name, "static_configs": []map[string][]string{{"targets": targets}}}
	}
	config := filepath.Join(dir, "prometheus.yaml")
	rig.Check(t, rig.WriteFile(config, rig.Must(json.Marshal(map[string]any{
		"global":         map[string]string{"scrape_interval": "1s", "evaluation_interval": "1s"},
		"rule_files":     []string{rules},
		"scrape_configs": []map[string]any{job("proxies", proxies), job("agents", agents)},
	}))(t)))
	process := rig.NewProcess(t, &rig.Process{
		Name: "prometheus", Path: rig.Must(rig.Tool("prometheus"))(t), LogFile: filepath.Join(dir, "log"),
		Args: []string{"--config.file=" + config, "--storage.tsdb.path=" + filepath.Join(dir, "data"), "--web.listen-address=" + addr},
	})
	s := server{rig.Admin{AdminAddr: addr}}
	rig.Check(t, process.Await(t.Context(), func() error {
		_, err := s.Get(t.Context(), "/-/ready")
		return err
	}))
	return s
}

func call[T any](t *testing.T, s server, path string, query url.Values) (T, error) {
	var answer struct{ Data T }
	body, err := s.Get(t.Context(), "/api/v1/"+path+"?"+query.Encode())
	if err == nil {
		err = json.Unmarshal([]byte(body), &answer)
	}
	return answer.Data, err
}

func (s server) query(t *testing.T, expr string) (model.Vector, error) {
	data, err := call[struct{ Result model.Vector }](t, s, "query", url.Values{"query": {expr}})
	return data.Result, err
}

// await waits until a query's result passes a check.
func (s server) await(t *testing.T, expr string, check func(model.Vector) error) {
	t.Helper()
	rig.Eventually(t, func() error {
		result, err := s.query(t, expr)
		if err == nil {
			err = check(result)
		}
		if err != nil {
			return fmt.Errorf("%s\ngave %v: %w", expr, result, err)
		}
		return nil
	})
}

// hasData does not count NaN, which Grafana leaves blank.
func hasData(result model.Vector) error {
	if !slices.ContainsFunc(result, func(s *model.Sample) bool { return s.Value >= 0 }) {
		return errors.New("want data")
	}
	return nil
}

func isEmpty(result model.Vector) error {
	if len(result) > 0 {
		return errors.New("want no data")
	}
	return nil
}

func isValue(want float64) func(model.Vector) error {
	return func(result model.Vector) error {
		if len(result) != 1 || float64(result[0].Value) != want {
			return fmt.Errorf("want the one value %v", want)
		}
		return nil
	}
}

// areNodes wants one sample for each node, and no others.
func areNodes(want ...string) func(model.Vector) error {
	return func(result model.Vector) error {
		var got []string
		for _, sample := range result {
			got = append(got, string(sample.Metric["node"]))
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			return fmt.Errorf("want the nodes %v", want)
		}
		return nil
	}
}

// alerts selects an alert's pending and firing instances.
func alerts(name string) string { return fmt.Sprintf("ALERTS{alertname=%q}", name) }

// rules returns the loaded rules' queries by name, and fails if one cannot be evaluated.
func (s server) rules(t *testing.T) map[string]string {
	t.Helper()
	type rule struct{ Name, Query, Health, LastError string }
	queries := map[string]string{}
	for _, group := range rig.Must(call[struct{ Groups []struct{ Rules []rule } }](t, s, "rules", nil))(t).Groups {
		for _, r := range group.Rules {
			if queries[r.Name] = r.Query; r.Health != "ok" {
				t.Errorf("the rule %s is %s: %s", r.Name, r.Health, r.LastError)
			}
		}
	}
	return queries
}

func read(t *testing.T, path string) string {
	t.Helper()
	return string(rig.Must(os.ReadFile(filepath.Join("../..", path)))(t))
}
