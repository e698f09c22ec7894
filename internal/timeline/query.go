// Package timeline turns what is recorded into lines that a person reads: changes, folded deploys, the turns of
// findings, silences and gaps. The page of all changes, a service's page and the command "history" all read it.
package timeline

import (
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/owner"
)

// The types of line, beside those of changes.
const (
	TypeFinding = "finding"
	TypeSilence = "silence"
)

// Types are all that a query can be narrowed to.
var Types = []string{
	string(catalog.Registered), string(catalog.Deregistered), string(catalog.Recreated), string(catalog.Changed),
	string(catalog.HealthChanged), string(catalog.Gap), TypeFinding, TypeSilence,
}

// Query selects history. A zero field does not narrow it. Names ignore case, and IDs do not. Gaps are always selected.
type Query struct {
	Service  string
	Team     *owner.Team
	Nodes    []string
	Instance string
	// Type is one of Types.
	Type string
	// Services narrows it to the changes of several, where "" stands for the nodes themselves.
	Services []string
	// Findings narrows the findings to some IDs.
	Findings     []string
	Since, Until time.Time

	// From is the place beyond which to read: towards the past or, if Forward, towards the present.
	From    Place
	Forward bool
	// Limit applies to the changes, to those of health and to the findings, each by themselves.
	Limit int
	// FindingLimit is set for a page. It replaces Limit for the findings, which take longer to read.
	FindingLimit int

	// NoHealth leaves out the changes of health.
	NoHealth bool
	// NoFindings leaves out findings and silences.
	NoFindings bool
	// OwnFindings leaves out the findings of other audits, and Explained adds those that no report listed by themselves.
	OwnFindings, Explained bool
	// Unfolded gives each change a line of its own.
	Unfolded bool
}

// Spans reports whether a time is in the query's range.
func (q Query) Spans(at time.Time) bool {
	isTooLate := !q.Until.IsZero() && at.After(q.Until)
	return !at.Before(q.Since) && !isTooLate
}

// Wants reports whether lines of a type are asked for.
func (q Query) Wants(lineType string) bool {
	isOfFindings := lineType == TypeFinding || lineType == TypeSilence
	if isOfFindings && q.NoFindings {
		return false
	}
	return q.Type == "" || q.Type == lineType
}

// SeesWholeServices reports whether a service's changes come with all those around them, which pairing needs.
func (q Query) SeesWholeServices() bool {
	return len(q.Nodes) == 0 && q.Instance == "" && q.Type == ""
}

// InReadingOrder puts first the place that is read first.
func (q Query) InReadingOrder(a, b Place) int {
	if q.Forward {
		return a.Compare(b)
	}
	return b.Compare(a)
}

func (q Query) isOnItsNodes(node string) bool {
	return len(q.Nodes) == 0 || slices.ContainsFunc(q.Nodes, func(asked string) bool { return strings.EqualFold(asked, node) })
}

func (q Query) isItsService(name string) bool {
	return q.Service == "" || strings.EqualFold(q.Service, name)
}

// SelectsChange is the query's test for a change that is in memory.
func (q Query) SelectsChange(c *catalog.Change) bool {
	if c.Type == catalog.Gap {
		return !c.Time.Before(q.Since) && q.hasBegun(c)
	}
	isItsInstance := q.Instance == "" || q.Instance == c.ID
	isItsSubject := q.isItsService(c.Service) && q.isOnItsNodes(c.Node) && isItsInstance
	return isItsSubject && q.Wants(string(c.Type)) && q.Spans(c.Time) && q.Team.Owns(c)
}

// hasBegun reports whether a gap, which may end after the range, reaches into it.
func (q Query) hasBegun(gap *catalog.Change) bool {
	began := gap.Since
	if began.IsZero() {
		began = gap.Time
	}
	return q.Until.IsZero() || !began.After(q.Until)
}

// SelectsLife is the test for a finding's life, whatever its times. A service has those that it was ever hurt by.
func (q Query) SelectsLife(life *finding.Life) bool {
	return q.selects(&life.Last, slices.Concat(life.Hurt, life.Last.AffectedServices()))
}

// SelectsFinding is the test for a finding as it is now.
func (q Query) SelectsFinding(f *finding.Finding) bool { return q.selects(f, f.AffectedServices()) }

func (q Query) selects(f *finding.Finding, hurt []string) bool {
	isOfItsService := q.isItsService(f.Service) || slices.ContainsFunc(hurt, q.isItsService)
	isOnItsNodes := q.isOnItsNodes(f.Node) || slices.ContainsFunc(f.Instances, func(i finding.Instance) bool { return q.isOnItsNodes(i.Node) })
	hasItsInstance := q.Instance == "" || slices.ContainsFunc(f.Instances, func(i finding.Instance) bool { return i.ID == q.Instance })
	return !f.IsAlarm() && isOfItsService && isOnItsNodes && hasItsInstance && q.Team.IsConcernedBy(f)
}

// selectsSilence takes, for a service, a node or a team, the silences that name it.
func (q Query) selectsSilence(s *finding.Silence) bool {
	namesService := q.Service == "" || finding.GlobTest(s.Selector.Service)(q.Service)
	namesNode := len(q.Nodes) == 0 || slices.ContainsFunc(q.Nodes, finding.GlobTest(s.Selector.Node))
	return q.Instance == "" && namesService && namesNode && q.Team.IsNamedBy(s.Selector)
}
