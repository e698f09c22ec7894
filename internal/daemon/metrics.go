package daemon

import (
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"consul-auditor/internal/audit/rules"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify"
	"consul-auditor/internal/scan"
)

// metrics name no service: they are served without a credential.
type metrics struct {
	handler                          http.Handler
	findings, failing                *prometheus.GaugeVec
	changes, requests, failures      *prometheus.CounterVec
	fullReads                        *prometheus.CounterVec
	complete, lastComplete, lastView prometheus.Gauge
	// viewTime is that of the latest report, or the start until there is one.
	viewTime atomic.Pointer[time.Time]
}

// The things that can fail to be delivered.
const (
	toSlack        = string(notify.Slack)
	toAlertmanager = string(notify.Alertmanager)
	toState        = "state"
	toReport       = "report"
)

func newMetrics() *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	with := promauto.With(registry)
	gauge := func(name, help string) prometheus.Gauge {
		return with.NewGauge(prometheus.GaugeOpts{Name: "auditor_" + name, Help: help})
	}
	counter := func(name, help, label string, values ...string) *prometheus.CounterVec {
		vector := with.NewCounterVec(prometheus.CounterOpts{Name: "auditor_" + name, Help: help}, []string{label})
		for _, value := range values {
			vector.WithLabelValues(value) // A series that starts at 0 shows its first increase.
		}
		return vector
	}
	var reasons []string
	for _, reason := range scan.Reasons {
		reasons = append(reasons, string(reason))
	}
	destinations := []string{toSlack, toAlertmanager, toState, toReport}
	m := &metrics{
		handler:  promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		findings: with.NewGaugeVec(prometheus.GaugeOpts{Name: "auditor_findings", Help: "Open findings that no waiver covers."}, []string{"rule", "severity"}),
		changes: counter("changes_total", "Changes seen in the catalog.", "type",
			string(catalog.Registered), string(catalog.Deregistered), string(catalog.Recreated), string(catalog.Changed),
			string(catalog.HealthChanged), string(catalog.Gap)),
		requests: counter("consul_requests_total", "Requests to Consul, by HTTP status; 0 is no answer.", "code", "200"),
		failures: counter("delivery_failures_total", "Failed attempts to send an alert, save state or write a report.",
			"destination", destinations...),
		failing: with.NewGaugeVec(prometheus.GaugeOpts{
			Name: "auditor_delivery_failing", Help: "1 if the latest attempt to send an alert, save state or write a report failed.",
		}, []string{"destination"}),
		complete:     gauge("audit_complete", "1 if the latest audit read everything that was asked for, or a waiver accepts its view."),
		lastComplete: gauge("last_complete_audit_timestamp_seconds", "When an audit was last complete."),
		lastView:     gauge("last_view_timestamp_seconds", "When the catalog was last known to be current."),
		fullReads:    counter("full_reads_total", "Reads of a whole datacenter or partition, by their reason.", "reason", reasons...),
	}
	for _, destination := range destinations {
		m.setFailing(destination, false)
	}
	m.viewTime.Store(new(time.Now()))
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "auditor_view_age_seconds", Help: "The age of the view that the findings rest on."},
		func() float64 { return time.Since(*m.viewTime.Load()).Seconds() })
	return m
}

func (m *metrics) request(status int) { m.requests.WithLabelValues(strconv.Itoa(status)).Inc() }

func (m *metrics) fullRead(reason scan.Reason) { m.fullReads.WithLabelValues(string(reason)).Inc() }

func (m *metrics) change(c *catalog.Change) { m.changes.WithLabelValues(string(c.Type)).Inc() }

func (m *metrics) setFailing(destination string, fails bool) {
	value := 0.0
	if fails {
		value = 1
	}
	m.failing.WithLabelValues(destination).Set(value)
}

func (m *metrics) receivers(failing []notify.Kind) {
	m.setFailing(toSlack, slices.Contains(failing, notify.Slack))
	m.setFailing(toAlertmanager, slices.Contains(failing, notify.Alertmanager))
}

func (m *metrics) report(r *finding.Result) {
	type series struct {
		rule     string
		severity finding.Severity
	}
	counts := map[series]int{}
	for at := range r.Findings {
		counts[series{r.Findings[at].Rule, r.Findings[at].Severity}]++
	}
	for _, rule := range rules.All {
		for _, severity := range []finding.Severity{finding.Info, finding.Warning, finding.Error} {
			m.findings.WithLabelValues(rule.ID, severity.String()).Set(float64(counts[series{rule.ID, severity}]))
		}
	}
	if !r.ViewTime.IsZero() {
		m.lastView.Set(float64(r.ViewTime.Unix()))
		m.viewTime.Store(new(r.ViewTime))
	}
	if r.Failed() {
		m.complete.Set(0)
		return
	}
	m.complete.Set(1)
	m.lastComplete.Set(float64(r.Time.Unix()))
}
