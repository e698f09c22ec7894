// Package finding holds the outcome of an audit as plain values. Everything in them is already masked.
package finding

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
)

// Severity ranks findings. Higher is worse.
type Severity int

// The severities. The zero value is unset.
const (
	Info Severity = iota + 1
	Warning
	Error
)

var severityNames = []string{"", "info", "warning", "error"}

func (s Severity) String() string { return severityNames[s] }

// MarshalText writes the severity's name.
func (s Severity) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads a severity's name.
func (s *Severity) UnmarshalText(text []byte) error {
	at := slices.Index(severityNames, strings.ToLower(string(text)))
	if at < int(Info) {
		return fmt.Errorf("%q is not error, warning or info", text)
	}
	*s = Severity(at)
	return nil
}

// Status says where a finding is in its life. It is empty when nothing is remembered between runs.
type Status string

// The statuses.
const (
	// StatusPending is that of a finding that has not lasted, or has not been confirmed, yet.
	StatusPending Status = "pending"
	StatusNew     Status = "new"
	StatusOngoing Status = "ongoing"
	// StatusUnchecked is that of an open finding for which evidence is lacking.
	StatusUnchecked Status = "unchecked"
	StatusResolved  Status = "resolved"
	// StatusDropped is that of a finding which nobody asks about any more. It is not known to be fixed.
	StatusDropped Status = "dropped"
)

// MaxInstances is the most instances that a finding names.
const MaxInstances = 100

// Finding is one thing that is wrong, however many instances it touches.
type Finding struct {
	ID       string   `json:"id"`
	Rule     string   `json:"rule"`
	Severity Severity `json:"severity"`
	catalog.Scope
	// Kind is set for a config entry, whose name is then in Service.
	Kind    string `json:"kind,omitempty"`
	Service string `json:"service"`
	// Node is set when the finding is about a node.
	Node     string        `json:"node,omitempty"`
	Field    string        `json:"field"`
	Expected catalog.Value `json:"expected"`
	Actual   catalog.Value `json:"actual"`
	// Count is of instances for a drift rule, and of events, as a lower bound, for a churn rule.
	Count     int            `json:"count"`
	Instances []Instance     `json:"instances"`
	Source    Source         `json:"source,omitzero"`
	Writer    catalog.Writer `json:"writer"`
	// Owner is the team that the finding belongs to, if that is known. It may be catalog text.
	Owner string `json:"owner,omitempty"`
	// Owners are all the teams that it hurts or that must act, with Owner first.
	Owners []string `json:"owners,omitempty"`
	// Affected are the services of the findings that it explains, those that are down first.
	Affected []Affected `json:"affected,omitempty"`
	// LastChange says what last happened to a service that is down or degraded.
	LastChange string `json:"last_change,omitempty"`
	// CheckOutput is the first line of a failing check's output, if the settings ask for that. It is never stored.
	CheckOutput string `json:"-"`
	// Cause is the likely cause of churn, in a few words, where the evidence allows one.
	Cause  string `json:"cause,omitempty"`
	Status Status `json:"status,omitempty"`
	// Reason says why the finding is pending or unchecked, or was dropped.
	Reason string `json:"reason,omitempty"`
	// Since is when the fault was first visible, and FirstSeen when the finding opened.
	Since      time.Time `json:"since,omitzero"`
	FirstSeen  time.Time `json:"first_seen"`
	LastSeen   time.Time `json:"last_seen,omitzero"`
	ResolvedAt time.Time `json:"resolved_at,omitzero"`
	DroppedAt  time.Time `json:"dropped_at,omitzero"`
	// PendingUntil is when the fault will have lasted long enough to be believed, while it has not.
	PendingUntil time.Time `json:"pending_until,omitzero"`
	Message      string    `json:"message"`
	Advice       string    `json:"advice"`
	// Fix is one line for a POSIX shell that repairs the finding, where that is certain. It must be shown whole or not at all.
	Fix string `json:"fix,omitempty"`
	// Planned marks a fault that is not there yet, and that applying the specs would bring about.
	Planned bool `json:"planned,omitempty"`
	// Parties are the services that have a part in a planned fault.
	Parties []Party `json:"parties,omitempty"`
	// Plan says what the finding means for a change to the specs, where a snapshot is audited against a baseline.
	Plan PlanAction `json:"plan,omitempty"`
	// Baseline says how it compares with an earlier report.
	Baseline Comparison `json:"baseline,omitempty"`
	// WaivedFor is the reason of the waiver that covers the finding. If that is a silence, it has an ID and an end.
	WaivedFor     string    `json:"waived_for,omitempty"`
	SilenceID     string    `json:"silence_id,omitempty"`
	SilencedUntil time.Time `json:"silenced_until,omitzero"`

	// Matter takes the service's place in the ID, where the finding is about something else, such as a router that
	// several services ask for. It may be sensitive, so it does not leave the audit.
	Matter string `json:"-"`

	Tracking `json:"-"`
}

// Tracking is what the state file keeps of a finding, and reports leave out.
type Tracking struct {
	// Evidence names the sources, beside the catalog, without which the finding would not have been made.
	Evidence []string `json:"evidence,omitempty"`
	// SpecFiles and Jobs are the files and the live Nomad jobs that declare its subject.
	SpecFiles []string `json:"spec_files,omitempty"`
	Jobs      []string `json:"jobs,omitempty"`
	// Objects are those of live Kubernetes that declare it.
	Objects []Object `json:"objects,omitempty"`
	// Services are those, beside its subject, whose instances it rests on.
	Services []catalog.ServiceKey `json:"services,omitempty"`
	// Nodes are those, beside the nodes of its instances, that it rests on.
	Nodes []string `json:"nodes,omitempty"`
	// EntryKinds are the kinds of config entry, beside its subject's, that it rests on.
	EntryKinds []string `json:"entry_kinds,omitempty"`
	// Worsens is as its rule says.
	Worsens Worsening `json:"worsens,omitempty"`
	// ServedBefore is how many instances of a degraded service were seen to serve.
	ServedBefore int `json:"served_before,omitempty"`
	// QuietTime is how long what it counts must have been seen not to happen, for it to be over.
	QuietTime time.Duration `json:"quiet_time,omitempty"`

	// Down marks a finding whose service Consul hands out no instance of. Such findings share one clock.
	Down bool `json:"down,omitempty"`
	Timing

	// ExplainedBy is the ID of the finding that accounts for this one.
	ExplainedBy string `json:"explained_by,omitempty"`
	// AnnouncedAnyway marks an outage that is explained, and that its owner hears of all the same.
	AnnouncedAnyway bool `json:"announced_anyway,omitempty"`
	// AlsoFor are the teams, beside its owner, to which the finding itself is announced.
	AlsoFor []string `json:"also_for,omitempty"`
	// Silences are the IDs of the latest that have covered it.
	Silences []string `json:"silences,omitempty"`
	// Unsilenced marks a finding that had lasted its hold, and whose silence has ended while it could not be checked.
	Unsilenced bool `json:"unsilenced,omitempty"`
	// Listed is true once a report has shown the finding by itself.
	Listed bool `json:"listed,omitempty"`
	// ActiveSince is when it last became active or more severe.
	ActiveSince time.Time `json:"active_since,omitzero"`
	// Muted marks a finding that an alarm already tells of, and NoReminder an alarm that a waiver accepts.
	Muted      bool `json:"muted,omitempty"`
	NoReminder bool `json:"no_reminder,omitempty"`

	// ValueLabels replace "expected" and "actual" where neither value is the right one.
	ValueLabels [2]string `json:"value_labels,omitzero"`
	// Fitted gives, by place in the expected list, the place of the actual item that a placeholder stands for.
	Fitted map[int]int `json:"fitted,omitempty"`
}

// Object is the kind and namespace of something in Kubernetes, which is what a role goes by.
type Object struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
}

// The alarms are findings about the auditor's own view. They live as others do, but reports tell of them
// under what could not be read.
const (
	SightLost       = "sight-lost"
	AuditIncomplete = "audit-incomplete"
)

// IsAlarm reports whether the finding is about the auditor's own view.
func (f *Finding) IsAlarm() bool { return f.Rule == SightLost || f.Rule == AuditIncomplete }

// IsActive reports whether the finding asks for attention by itself: no waiver covers it, and no cause explains it.
func (f *Finding) IsActive() bool { return f.WaivedFor == "" && f.ExplainedBy == "" }

// IsAnnounced reports whether the finding is worth an alert of its own.
func (f *Finding) IsAnnounced() bool {
	standsAlone := f.ExplainedBy == "" || f.AnnouncedAnyway
	return f.WaivedFor == "" && standsAlone
}

// IsFiring reports whether the finding is announced, and is known to be true. What only a silence has kept back need not be checked again.
func (f *Finding) IsFiring() bool {
	return f.IsAnnounced() && !f.Muted && (f.Status != StatusUnchecked || f.Unsilenced)
}

// ClosedAt is when the finding was resolved or dropped, or zero.
func (f *Finding) ClosedAt() time.Time { return cmp.Or(f.ResolvedAt, f.DroppedAt) }

// ServiceKey names the finding's service.
func (f *Finding) ServiceKey() catalog.ServiceKey {
	return catalog.ServiceKey{Scope: f.Scope, Name: f.Service}
}

// Instance names an instance that a finding is about.
type Instance struct {
	Node string `json:"node"`
	ID   string `json:"id"`
}

// Source is the place in a spec that an expectation comes from. Live Nomad jobs have a File such as
// "Nomad job NAMESPACE/NAME, version 3", and no line.
type Source struct {
	File string `json:"file"`
	Line int    `json:"line"`
}

func (s Source) String() string {
	if s.Line == 0 {
		return s.File
	}
	return fmt.Sprintf("%s:%d", s.File, s.Line)
}

// Identify derives the finding's ID from what it is about, never from values, instances or times.
func (f *Finding) Identify() string {
	parts := []string{f.Rule, f.Datacenter, f.Partition, f.Namespace, f.Kind, cmp.Or(f.Matter, f.Service), f.Node, f.Field}
	if f.Planned {
		// The real fault is then news of its own.
		parts = append(parts, "planned")
	}
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:6])
}

// Subject names what the finding is about. It is catalog text, so it needs escaping.
func (f *Finding) Subject() string {
	switch {
	case f.Kind != "":
		return f.Kind + "/" + f.Service
	case f.Service != "":
		return f.Service
	case f.Node != "":
		return "node " + f.Node
	}
	return cmp.Or(f.Datacenter, "catalog")
}

// Sort puts the worst findings first, in an order that is the same from run to run.
func Sort(findings []Finding) {
	slices.SortFunc(findings, func(a, b Finding) int { return Compare(&a, &b) })
}

// Compare is the order of Sort.
func Compare(a, b *Finding) int {
	if a.Severity != b.Severity {
		return int(b.Severity - a.Severity)
	}
	if order := strings.Compare(a.Service, b.Service); order != 0 {
		return order
	}
	return cmp.Or(
		strings.Compare(a.Node, b.Node), a.Compare(b.Scope),
		strings.Compare(a.Rule, b.Rule), strings.Compare(a.Kind, b.Kind), strings.Compare(a.Field, b.Field),
	)
}

// Life is one life of a finding, from when it opened until it closed.
type Life struct {
	// First is the finding as it was first listed, and Last as it is now or was when it closed.
	First, Last Finding
	// Told says who heard of it, oldest first.
	Told []Told
	// Hurt names, in lower case, each service that it has affected at some time. It may be nil where Last tells them all.
	Hurt []string
}
