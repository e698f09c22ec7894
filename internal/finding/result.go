package finding

import (
	"slices"
	"time"

	"consul-auditor/internal/catalog"
)

// Schema is the version of the JSON report. It rises only on a breaking change.
const Schema = 1

// Result is one audit. Every report format is drawn from it.
type Result struct {
	Schema int `json:"schema"`
	// Complete is false exactly when something that was asked for could not be read.
	Complete bool      `json:"complete"`
	Time     time.Time `json:"time"`
	// ViewTime is a moment before which every change to the catalog was seen. It falls behind Time while Consul is busy or away.
	ViewTime time.Time `json:"view_time,omitzero"`
	// Consul is the address that was read, without credentials.
	Consul      string   `json:"consul"`
	Datacenters []string `json:"datacenters"`
	Summary     Summary  `json:"summary"`
	// Findings, Waived, Resolved and Dropped are sorted worst first. The first two include what is unchecked.
	Findings []Finding `json:"findings"`
	Waived   []Finding `json:"waived"`
	Resolved []Finding `json:"resolved"`
	Dropped  []Finding `json:"dropped"`
	// Pending are the findings that have not lasted, or have not been confirmed, yet. They fail nothing.
	Pending []Finding `json:"pending"`
	// Checked says in a few words each what was checked, such as "drift against 3 spec files".
	Checked   []string    `json:"checked"`
	Unchecked []Unchecked `json:"unchecked"`
	// Notices are for the operator and are no finding: a waiver that has expired, a run that was not recorded.
	Notices []string `json:"notices"`
	// Noisiest ranks services by their number of changes, most first.
	Noisiest []Noise `json:"noisiest"`
	// Baseline is set if the findings were held against an earlier report.
	Baseline *BaselineSummary `json:"baseline,omitempty"`
	// Declared is nil unless a snapshot was audited.
	Declared []Declared `json:"declared,omitzero"`

	// Changes and HealthChanges are the recent ones, oldest first, and ChangesSince is when their record starts.
	Changes       []catalog.Change `json:"-"`
	HealthChanges []catalog.Change `json:"-"`
	ChangesSince  time.Time        `json:"-"`
	// Unwatched holds a gap for each stretch since then in which the catalog was not followed.
	Unwatched []catalog.Change `json:"-"`
	// UnlistedResolved and UnlistedDropped count the findings that closed lately, and that the lists have no room for.
	UnlistedResolved, UnlistedDropped int `json:"-"`
	// Wanted holds the services for which a scheduler or a spec states a number of instances.
	Wanted []Wanted `json:"-"`
	// StateFile is the absolute path of the file that keeps the audit's silences, or "".
	StateFile string `json:"-"`
}

// Wanted is how many instances of a service should run.
type Wanted struct {
	catalog.ServiceKey
	Count int
	// OrMore is true if a spec allows more, and ByScheduler if the number is that of live Nomad or Kubernetes.
	OrMore, ByScheduler bool
}

// Summary counts what was read.
type Summary struct {
	Services      int `json:"services"`
	Instances     int `json:"instances"`
	Nodes         int `json:"nodes"`
	ConfigEntries int `json:"config_entries"`
}

// Unchecked is something about which the audit says nothing.
type Unchecked struct {
	What string `json:"what"`
	Why  string `json:"why"`
	// Failure marks what was asked for and could not be read, which makes the audit incomplete.
	Failure bool `json:"failure,omitempty"`
	// Site is set for a failure that follows from the state of a site, and Hidden if ACLs are its cause.
	Site   catalog.Scope `json:"-"`
	Hidden bool          `json:"-"`
	// Accepted marks a hidden part where a waiver accepts the narrow view.
	Accepted bool `json:"-"`
	// Unanswered marks a source that is still being read for the first time.
	Unanswered bool `json:"-"`
}

// Noise counts one service's recent changes.
type Noise struct {
	catalog.Scope
	Service string `json:"service"`
	Changes int    `json:"changes"`
}

// Count gives the number of findings of one severity.
func (r *Result) Count(s Severity) int {
	n := 0
	for i := range r.Findings {
		if r.Findings[i].Severity == s {
			n++
		}
	}
	return n
}

// Fail records something that could not be read.
func (r *Result) Fail(what, why string) {
	r.Complete = false
	r.Unchecked = append(r.Unchecked, Unchecked{What: what, Why: why, Failure: true})
}

// Failed reports whether anything that was asked for could not be read, and no waiver accepts that.
func (r *Result) Failed() bool {
	return slices.ContainsFunc(r.Unchecked, func(u Unchecked) bool { return u.Failure && !u.Accepted })
}
