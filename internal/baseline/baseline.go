// Package baseline holds an audit's findings against those of an earlier report.
package baseline

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/textfile"
)

// Baseline is the findings of an earlier report. What that report waived or had closed is not among them.
type Baseline struct {
	findings []earlierFinding
	// Declared is nil unless the report is of a snapshot.
	Declared []finding.Declared
}

// earlierFinding is the part of a finding that is compared or named. The rest would take most of the memory.
type earlierFinding struct {
	ID, Rule string
	Severity finding.Severity
	catalog.Scope
	Kind, Service, Node, Field string
	Expected, Actual           catalog.Value
	Count                      int
	Parties                    []finding.Party
}

func (e *earlierFinding) finding() *finding.Finding {
	return &finding.Finding{
		ID: e.ID, Rule: e.Rule, Severity: e.Severity, Scope: e.Scope, Kind: e.Kind, Service: e.Service, Node: e.Node,
		Field: e.Field, Expected: e.Expected, Actual: e.Actual, Count: e.Count,
	}
}

// newcomersIn gives the services that have joined a planned fault. The earlier finding may be nil.
func (e *earlierFinding) newcomersIn(now *finding.Finding) []finding.Party {
	if e == nil {
		return nil
	}
	return finding.Newcomers(now.Parties, e.Parties)
}

// Read reads a report in the format JSON.
func Read(path string) (*Baseline, error) {
	text, err := textfile.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the baseline %s: %w", path, err)
	}
	var report struct {
		Schema   int
		Findings []earlierFinding
		Declared []finding.Declared
	}
	err = json.Unmarshal(text, &report)
	switch {
	case err != nil:
	case report.Findings == nil:
		err = errors.New("it has no list of findings")
	case report.Schema != finding.Schema:
		err = fmt.Errorf("its schema is %d, and not %d", report.Schema, finding.Schema)
	}
	if err != nil {
		return nil, fmt.Errorf("the baseline %s is no report of auditor scan --format json: %w", path, err)
	}
	return &Baseline{report.Findings, report.Declared}, nil
}

// Mark says of each finding of a report how it compares. If the report is of the whole audit, and complete,
// it also gets the findings that it no longer has.
func (b *Baseline) Mark(r *finding.Result, whole bool) {
	earlier := make(map[string]*earlierFinding, len(b.findings))
	for at := range b.findings {
		earlier[b.findings[at].ID] = &b.findings[at]
	}
	r.Findings = slices.Clone(r.Findings)
	for at := range r.Findings {
		f := &r.Findings[at]
		f.Baseline = compare(earlier[f.ID], f)
		if newcomers := earlier[f.ID].newcomersIn(f); len(newcomers) > 0 {
			f.Baseline = finding.WorseSinceBaseline
			f.PointAtFirst(newcomers)
		}
		delete(earlier, f.ID)
	}
	for at := range r.Waived {
		delete(earlier, r.Waived[at].ID)
	}
	r.Baseline = &finding.BaselineSummary{Absent: []finding.Absent{}}
	for _, f := range b.findings {
		if earlier[f.ID] != nil && whole && r.Complete {
			r.Baseline.Absent = append(r.Baseline.Absent, finding.Absent{ID: f.ID, Rule: f.Rule, Subject: f.finding().Subject(), Field: f.Field})
		}
	}
}

func compare(before *earlierFinding, now *finding.Finding) finding.Comparison {
	switch {
	case before == nil:
		return finding.NewSinceBaseline
	case now.Severity > before.Severity, now.Severity == before.Severity && now.Extent() > now.Worsens.Extent(before.finding()):
		return finding.WorseSinceBaseline
	case differ(before.Expected, now.Expected):
		return finding.ChangedSinceBaseline
	}
	return finding.InBaseline
}

// differ cannot tell masked values apart, as runs without one state file mask with different keys.
func differ(a, b catalog.Value) bool {
	bothAreMasked := secret.HoldsMask(a.String()) && secret.HoldsMask(b.String())
	return !a.Equal(b) && !bothAreMasked
}
