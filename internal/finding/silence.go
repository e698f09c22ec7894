package finding

import (
	"time"

	"consul-auditor/internal/phrase"
)

// Silence is a waiver that lives in the state file, and always ends.
type Silence struct {
	ID       string    `json:"id"`
	Selector Selector  `json:"selector"`
	Reason   string    `json:"reason"`
	Since    time.Time `json:"since"`
	Until    time.Time `json:"until"`
}

// Waiver gives the silence in the form that a lifecycle step takes.
func (s *Silence) Waiver() Waiver {
	return Waiver{Selector: s.Selector, Reason: s.Reason, Until: s.Until, SilenceID: s.ID}
}

// WhyWaived gives the reason of the finding's waiver, with the end and ID of a silence. It is "" if there is no waiver.
func (f *Finding) WhyWaived() string {
	if f.SilenceID == "" {
		return f.WaivedFor
	}
	return f.WaivedFor + " (silence " + f.SilenceID + ", until " + f.SilencedUntil.UTC().Format("2006-01-02 15:04:05Z") + ")"
}

// SilenceCommand gives the shell command that silences a finding of the report. It is "" for an alarm,
// for a finding that is waived or closed, and where no state is kept.
func (r *Result) SilenceCommand(f *Finding) string {
	if r.StateFile == "" || f.IsAlarm() || f.WaivedFor != "" || !f.ClosedAt().IsZero() {
		return ""
	}
	return "auditor silence add " + f.ID + " --for 2h --reason 'looking into it' --state " + phrase.ShellWord(r.StateFile)
}
