package alertmanager

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify"
)

const (
	// unrecordedLifetime is for an alert that no later run can end. It outlasts an hourly schedule.
	unrecordedLifetime = 90 * time.Minute
	sampleLifetime     = 5 * time.Minute
	// clockSlack dates an end back. Alertmanager ignores one that is still to come by its own clock, and keeps the later end that it had.
	clockSlack = time.Minute
	// maxAnnotation is in characters.
	maxAnnotation = 1000
)

// alert is the API's postableAlert.
type alert struct {
	Labels       map[string]string `json:"labels"`
	Annotations  map[string]string `json:"annotations"`
	StartsAt     time.Time         `json:"startsAt"`
	EndsAt       time.Time         `json:"endsAt"`
	GeneratorURL string            `json:"generatorURL,omitempty"`
}

// alerts puts those that fire first, so that one which replaces another is there before that ends.
func (r *receiver) alerts(batch *notify.Batch, now time.Time, skew time.Duration) []alert {
	now = now.Add(skew)
	if batch.Report == nil {
		sample := finding.Finding{Rule: "auditor-test", Severity: finding.Info, Message: "This is a test, and nothing is wrong."}
		a := r.alertOf(&sample, batch, now)
		a.EndsAt = now.Add(sampleLifetime)
		return []alert{a}
	}
	if batch.Heartbeat {
		return []alert{r.heartbeat(batch.Report, now, skew)}
	}
	lifetime := r.Lifetime
	if batch.Unrecorded {
		lifetime = min(lifetime, unrecordedLifetime)
	}
	var firing, ended []alert
	for reason := range notify.Reasons {
		for at := range batch.Findings[reason] {
			f := &batch.Findings[reason][at]
			a := r.alertOf(f, batch, now)
			switch reason {
			case notify.Missed, notify.Resolved:
				ended = append(ended, a.ended("it resolved", now))
			case notify.Withdrawn, notify.Dropped:
				ended = append(ended, a.ended(f.Reason, now))
			default:
				a.EndsAt = now.Add(lifetime)
				a.annotateOpen(f, batch.Report)
				firing = append(firing, a)
			}
		}
	}
	return append(firing, ended...)
}

// heartbeat fires for as long as audits complete. Its end is for a dead man's switch to notice.
func (r *receiver) heartbeat(report *finding.Result, now time.Time, skew time.Duration) alert {
	a := alert{
		Labels:      map[string]string{"alertname": "auditor-heartbeat", "severity": "none", "audit": cmp.Or(r.Audit, r.DefaultAudit)},
		Annotations: map[string]string{"summary": "the auditor is running, and its audits are complete"},
		StartsAt:    now.Add(-clockSlack), EndsAt: report.Time.Add(skew + r.Heartbeat),
	}
	if report.Failed() || !a.EndsAt.After(now) {
		return a.ended("the audit is incomplete", now)
	}
	return a
}

// alertOf leaves the end to the caller.
func (r *receiver) alertOf(f *finding.Finding, batch *notify.Batch, now time.Time) alert {
	audit, isRecorded := batch.AuditOf(f)
	if !isRecorded {
		audit = r.Audit
	}
	a := alert{
		Labels: map[string]string{
			"alertname": f.Rule, "severity": f.Severity.String(), "service": f.Service, "owner": f.Owner,
			"datacenter": f.Datacenter, "namespace": f.Namespace, "finding_id": f.ID, "audit": audit,
		},
		Annotations: map[string]string{},
		StartsAt:    slices.MinFunc([]time.Time{cmp.Or(f.FirstSeen, now), now}, time.Time.Compare),
	}
	maps.DeleteFunc(a.Labels, func(_, value string) bool { return value == "" })
	if f.ID != "" {
		a.GeneratorURL = notify.Link(r.PublicURL, f)
	}
	a.annotate("summary", f.Rule+" on "+notify.Subject(f))
	a.annotate("description", f.Message)
	a.annotate("node", f.Node)
	a.annotate("field", f.Field)
	if f.Partition != catalog.Default {
		a.annotate("partition", f.Partition)
	}
	return a
}

func (a alert) annotate(name, text string) {
	if text != "" {
		a.Annotations[name] = fmt.Sprintf("%.*s", maxAnnotation, text)
	}
}

func (a alert) annotateOpen(f *finding.Finding, report *finding.Result) {
	for at, v := range notify.Values(f) {
		a.annotate([]string{"expected", "actual"}[at], v.Text)
	}
	if !f.Since.IsZero() {
		a.annotate("since", f.Since.UTC().Format(time.RFC3339))
	}
	a.annotate("last_change", f.LastChange)
	a.annotate("check_output", f.CheckOutput)
	a.annotate("spec", f.Source.String())
	a.annotate("advice", f.Advice)
	if f.Status == finding.StatusUnchecked {
		a.annotate("unchecked", f.Reason)
	}
	for name, command := range map[string]string{"fix": f.Fix, "silence": report.SilenceCommand(f)} {
		// Part of a command may do harm.
		if len(command) <= maxAnnotation {
			a.annotate(name, command)
		}
	}
}

// ended says why in an annotation, since Alertmanager calls every end "resolved".
func (a alert) ended(why string, now time.Time) alert {
	a.EndsAt = slices.MaxFunc([]time.Time{a.StartsAt, now.Add(-clockSlack)}, time.Time.Compare)
	a.annotate("ended", why)
	return a
}
