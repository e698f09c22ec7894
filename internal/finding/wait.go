package finding

import (
	"slices"
	"time"
)

// Wait says how long a fault must last before it is believed. The zero value believes it at once.
type Wait struct {
	// For is how long the fault as a whole must last. It counts only if there are no symptoms.
	For time.Duration
	// Symptoms are timed one by one, so that those which follow each other, as in a rolling restart, do not add up.
	Symptoms []Symptom
	// Needed is how many symptoms must have lasted, if that is more than one.
	Needed int
	// AtMost ends the wait although new symptoms keep taking the place of old ones. Zero sets no limit.
	AtMost    time.Duration
	Meanwhile Meanwhile
}

// Symptom is what is wrong with one instance.
type Symptom struct {
	Instance
	// What tells the symptoms of one instance apart. When it changes, the instance has a new symptom.
	What     string
	MustLast time.Duration
	// Began is set where the evidence says when. Otherwise the symptom is timed from when it was first found.
	Began time.Time
}

// Meanwhile says what becomes of a finding until it has lasted.
type Meanwhile int

// The ways to wait.
const (
	// LeftPending leaves it to a later audit.
	LeftPending Meanwhile = iota
	// Awaited makes a scan stay until the wait is over.
	Awaited
	// ShownAsInfo opens it as info.
	ShownAsInfo
)

// Clock times one symptom.
type Clock struct {
	Began time.Time `json:"began"`
	// Ends is when the symptom will have lasted, or when it had.
	Ends time.Time `json:"ends"`
}

// Timing is what a step stores of how long a finding has lasted.
type Timing struct {
	// Clocks are by a digest of each symptom.
	Clocks map[string]Clock `json:"clocks,omitempty"`
	// WaitingSince is when the present wait began, or zero.
	WaitingSince time.Time `json:"waiting_since,omitzero"`
	// Hold is how long the finding must last before anybody is told.
	Hold time.Duration `json:"hold,omitempty"`
	// SevereSince says, from info to error, since when it has been at least that severe.
	SevereSince [Error]time.Time `json:"severe_since,omitzero"`
	// RecoverUntil is set when its cause has gone, and it may be about to follow.
	RecoverUntil time.Time `json:"recover_until,omitzero"`
}

// HoldEnd is when the finding will have lasted the hold at a severity that it has reached.
func (f *Finding) HoldEnd(severity Severity) time.Time {
	ends := []time.Time{f.SevereSince[severity-Info].Add(f.Hold), f.RecoverUntil}
	if f.Severity > Info {
		ends = append(ends, f.PendingUntil)
	}
	return slices.MaxFunc(ends, time.Time.Compare)
}

// HasLastedItsHold reports whether the finding had done so when it was last seen.
func (f *Finding) HasLastedItsHold() bool {
	held := *f
	held.RecoverUntil = time.Time{}
	return !held.HoldEnd(f.Severity).After(f.LastSeen)
}
