package daemon

import (
	"consul-auditor/internal/engine"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/lifecycle"
)

// trouble is something that the daemon fails to do, and goes on without.
type trouble int

const (
	notReloaded trouble = iota
	notRecorded
	notWritten
	troubleKinds
)

var troubleWords = [troubleKinds]struct{ text, destination string }{
	notReloaded: {text: "the config was not reloaded, so the last good one is in use"},
	notRecorded: {"history is not being recorded", toState},
	notWritten:  {"the last report was not written", toReport},
}

// noteTrouble notes that something failed or, with no error, that it works again.
func (d *daemon) noteTrouble(t trouble, err error) {
	words := troubleWords[t]
	if words.destination != "" {
		d.metrics.setFailing(words.destination, err != nil)
	}
	if err == nil {
		d.troubles[t] = ""
		return
	}
	if words.destination != "" {
		d.metrics.failures.WithLabelValues(words.destination).Inc()
	}
	text := words.text + ": " + err.Error()
	if d.troubles[t] != text {
		d.Log.Error(text)
	}
	d.troubles[t] = text
}

// notices are shown in each report while they last.
func (d *daemon) notices(step *engine.Step) []string {
	var notices []string
	for _, text := range d.troubles {
		if text != "" {
			notices = append(notices, text)
		}
	}
	if step.NotifyErr != nil {
		notices = append(notices, "alerts are not being delivered: "+step.NotifyErr.Error())
	}
	return notices
}

func (d *daemon) logEvents(step *engine.Step) {
	for _, e := range step.Events {
		f := e.Finding
		switch {
		case f.IsAlarm() && e.Type == lifecycle.Opened:
			d.Log.Warn("the audit is incomplete", "id", f.ID, "why", f.Message)
		case f.IsAlarm() && e.Closes() && !step.Report.Failed():
			d.Log.Info("the audit is complete again", "id", f.ID)
		case f.IsAlarm(), f.Severity == finding.Info, !f.IsActive():
		case e.Type == lifecycle.Opened, e.Type == lifecycle.Worsened, e.Type == lifecycle.Surfaced:
			d.Log.Info("finding opened", "id", f.ID, "rule", f.Rule, "severity", f.Severity.String(), "subject", f.Subject())
		case e.Closes():
			d.Log.Info("finding "+string(e.Type), "id", f.ID, "rule", f.Rule, "subject", f.Subject())
		}
	}
}
