package audit

import (
	"cmp"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
)

// Rule is one check. It declares what it needs and returns what it finds. Its functions are pure.
type Rule struct {
	ID       string
	Severity finding.Severity
	// Summary is one line. Explanation is plain paragraphs: when it fires, when it does not, and what to do.
	Summary, Explanation string
	// Requires says in a user's words what the rule cannot work without. It is empty if the catalog is enough.
	Requires string
	// Threshold and Window are defaults, and zero for a rule that takes none.
	Threshold int
	Window    time.Duration

	// Needs lists the evidence beside the catalog. A finding resolves only if all that the settings
	// ask for of it covers the finding's subject.
	Needs []evidence.Kind
	// AllowsForGaps is true of a rule that needs history, and works out by itself what a gap in its window may hide.
	AllowsForGaps bool

	// Check judges the catalog. Findings that come out with the same subject and field are merged.
	Check func(*Input) Result
	// CheckService judges one service. It may use only the service and the writers of its instances,
	// since its answer is kept until the service or its specs change.
	CheckService func(*Facts, *Service) []Draft
	// Recheck says what to read again before a finding opens or resolves. By default that is RecheckSubject.
	Recheck func(*finding.Finding) catalog.Recheck

	// Explains says what the rule's findings can be the cause of.
	Explains Effects
	// SidecarFollows is true where a finding on a service says all that there is to say of its sidecar.
	SidecarFollows bool
	// Outage marks findings that lend their severity to their cause.
	Outage bool
	// OwnSeverity marks findings that take no severity from the outages that they explain.
	OwnSeverity bool
	// AboutFailures marks findings on instances that are critical.
	AboutFailures bool
	// ToldByCause marks findings that their causes describe in their own messages.
	ToldByCause bool
	// NarrowView marks findings that stand for what ACLs hide in a site, so that a waiver accepts that.
	NarrowView bool

	// CountsEvents is true where a finding's count is not of instances.
	CountsEvents bool
	// Misplaced is true where a finding's scope is not the one that its spec asks for.
	Misplaced bool
	// CitesSpec is true where a finding's source is a spec that names its subject, and need not declare it.
	CitesSpec bool
	// ValueLabels replace "expected" and "actual" where neither value is the right one.
	ValueLabels [2]string
	// Topic groups rules in the report, where none of them could look.
	Topic string
}

// Effects are what can follow from a finding, on the instances and nodes that it accounts for.
type Effects struct {
	// Rules are those whose findings follow from it.
	Rules []*Rule
	// Removals is true if it explains why they are absent. RemovalsFor bounds for how long, unless it is zero.
	Removals    bool
	RemovalsFor time.Duration
	// Failures is true if it explains why they are critical.
	Failures bool
	// Leftovers is true if it explains why they are still registered after being replaced.
	Leftovers bool
	// OnlyLater is true if its own start is seen at once, so that what began well before has another cause.
	OnlyLater bool
}

// Settings tune an audit.
type Settings struct {
	Rules     map[string]RuleSettings
	Overrides []Override
	// Exhaustive is as in a spec file.
	Exhaustive bool
}

// RuleSettings tune one rule. Zero values leave the rule's defaults.
type RuleSettings struct {
	Off       bool
	Severity  finding.Severity
	Threshold int
	Window    time.Duration
	// Hold replaces that of the audit, unless it is nil.
	Hold *time.Duration
}

// For gives a rule's settings, with its default threshold and window. Severity stays zero unless it is set.
func (s *Settings) For(rule *Rule) RuleSettings {
	settings := s.Rules[rule.ID]
	settings.Threshold = cmp.Or(settings.Threshold, rule.Threshold)
	settings.Window = cmp.Or(settings.Window, rule.Window)
	return settings
}

// Input is what one rule is given.
type Input struct {
	*Facts
	RuleSettings
	// Open holds the rule's own open findings.
	Open []*finding.Finding
	// Unchecked is what the rules before it in the table could not check.
	Unchecked []finding.Unchecked

	rule *Rule
	// general holds the settings for the subjects that none of the overrides selects.
	general       RuleSettings
	overrides     []matchedOverride
	offEverywhere bool
}

// WindowStart is the earliest time that counts for the rule.
func (in *Input) WindowStart() time.Time { return in.Now.Add(-in.Window) }

// Earlier gives the rule's open finding with the same subject and field, or nil.
func (in *Input) Earlier(f finding.Finding) *finding.Finding {
	f.Rule = in.rule.ID
	return in.open[f.Identify()]
}

// Result is what one rule returns.
type Result struct {
	Findings []Draft
	// Checked says in a few words each what the rule covered, and Unchecked what it did not.
	Checked   []string
	Unchecked []finding.Unchecked
	// Skipped says why the rule could not look at all.
	Skipped string
	// Verify lists services of which a read by name would tell whether ACLs hide them.
	Verify []catalog.ServiceKey

	verdicts map[string]finding.Verdict
}

// Add reports findings.
func (r *Result) Add(drafts ...Draft) { r.Findings = append(r.Findings, drafts...) }

// Note lists something that the rule says nothing about. It does not make the audit incomplete.
func (r *Result) Note(what, why string) {
	r.Unchecked = append(r.Unchecked, finding.Unchecked{What: what, Why: why})
}

// NotChecked says that the subject of an open finding could not be judged. It has no effect if that is found again.
func (r *Result) NotChecked(open *finding.Finding, why string) {
	r.decide(open, finding.Verdict{Decision: finding.NotChecked, Reason: why})
}

// Drop says that an open finding is no longer asked about, although it was not found right.
func (r *Result) Drop(open *finding.Finding, why string) {
	r.decide(open, finding.Verdict{Decision: finding.NotAsked, Reason: why})
}

func (r *Result) decide(open *finding.Finding, verdict finding.Verdict) {
	if open == nil {
		return
	}
	if r.verdicts == nil {
		r.verdicts = map[string]finding.Verdict{}
	}
	r.verdicts[open.ID] = verdict
}

// RecheckSubject reads again what a finding is about, and the other services that it rests on.
func RecheckSubject(f *finding.Finding) catalog.Recheck {
	if f.Kind != "" {
		return catalog.Recheck{Entries: true}
	}
	return catalog.Recheck{Services: evidence.ServicesOf(f), Nodes: f.Node != "" || f.Service == ""}
}
