package finding

import (
	"errors"
	"fmt"
	"strings"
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
	// By is who made it, in their own words. EndedBy and EndReason are set if somebody ended it early, and said so.
	By        string `json:"by,omitempty"`
	EndedBy   string `json:"ended_by,omitempty"`
	EndReason string `json:"end_reason,omitempty"`
}

const (
	longestSilence = 365 * 24 * time.Hour
	// maxReason and maxName are in bytes. Each finding that a silence covers carries its reason.
	maxReason = 500
	maxName   = 100
)

// Note says who starts or ends a silence, and why.
type Note struct{ By, Reason string }

// Check refuses a text that is too long. Its errors put the prefix, such as "--", before the name of a field.
func (n Note) Check(prefix string) error {
	switch {
	case len(n.Reason) > maxReason:
		return fmt.Errorf("%sreason takes at most %d bytes", prefix, maxReason)
	case len(n.By) > maxName:
		return fmt.Errorf("%sby takes at most %d bytes", prefix, maxName)
	}
	return nil
}

// CheckSilence is Check for the note of a new silence, with its length.
func (n Note) CheckSilence(prefix string, length time.Duration) error {
	switch {
	case strings.TrimSpace(n.Reason) == "":
		return fmt.Errorf("a silence needs a %sreason", prefix)
	case length <= 0:
		return fmt.Errorf("a silence needs an end: give %sfor, such as %[1]sfor 2h", prefix)
	case length > longestSilence:
		return errors.New("a silence lasts at most 365 days: put a waiver in the config instead")
	}
	return n.Check(prefix)
}

// Masked gives the note as it may be kept.
func (n Note) Masked(mask func(string) string) Note {
	return Note{By: mask(strings.TrimSpace(n.By)), Reason: mask(strings.TrimSpace(n.Reason))}
}

// NewSilence starts now, and has no ID yet.
func NewSilence(selector Selector, note Note, now time.Time, length time.Duration) Silence {
	return Silence{Selector: selector, Reason: note.Reason, By: note.By, Since: now.UTC(), Until: now.UTC().Add(length)}
}

// SilenceSelector gives the selector with which to silence the finding.
func (f *Finding) SilenceSelector() (Selector, error) {
	if f.IsAlarm() {
		return Selector{}, errors.New("an alert about the auditor itself cannot be silenced")
	}
	// The ID alone selects. The rest tells a reader what it stands for.
	return Selector{ID: f.ID, Rule: f.Rule, Kind: f.Kind, Service: f.Service, Node: f.Node}, nil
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
