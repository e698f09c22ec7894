package audit

import (
	"fmt"
	"strings"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

// selectors are a waiver's patterns, in the order of selected.
type selectors [8]spec.Pattern

func selected(f *finding.Finding) [8]string {
	return [...]string{f.Rule, f.Service, f.Node, f.Field, f.Kind, f.Datacenter, f.Partition, f.Namespace}
}

func (w *Waiver) selectors() (s selectors) {
	for at, glob := range selected(&finding.Finding{Rule: w.Rule, Service: w.Service, Node: w.Node, Field: w.Field, Kind: w.Kind, Scope: w.Scope}) {
		if glob == "" {
			glob = "*"
		}
		for n, piece := range strings.Split(glob, "*") {
			if n > 0 {
				s[at] = spec.Concat(s[at], spec.Unknown("any"))
			}
			s[at] = spec.Concat(s[at], spec.Literal(piece))
		}
	}
	return s
}

func (s *selectors) match(f *finding.Finding) bool {
	for at, value := range selected(f) {
		if !s[at].Match(value) {
			return false
		}
	}
	return true
}

// waive parts the findings into the result's findings and its waived ones.
func (p *pass) waive(all []finding.Finding) {
	for _, w := range p.Settings.Waivers {
		if !w.Until.IsZero() && !p.Now.Before(w.Until) {
			p.notice(w, "expired on "+w.Until.Add(-time.Nanosecond).Format(time.DateOnly))
			continue
		}
		patterns, used := w.selectors(), false
		for at := range all {
			if f := &all[at]; patterns.match(f) {
				if used = true; f.WaivedFor == "" {
					f.WaivedFor = w.Reason
					p.excuse(f)
				}
			}
		}
		// A rule that could not look says nothing about its waivers.
		looked := w.Rule == "" || strings.Contains(w.Rule, "*") || p.result.Coverage.Rules[w.Rule] || p.Settings.Rules[w.Rule].Off
		if !used && looked && p.result.Complete {
			p.notice(w, "matches nothing")
		}
	}
	for _, f := range all {
		if f.WaivedFor == "" {
			p.result.Findings = append(p.result.Findings, f)
		} else {
			p.result.Waived = append(p.result.Waived, f)
		}
	}
}

func (p *pass) notice(w Waiver, what string) {
	subject := strings.TrimSpace(w.Rule + " " + w.Service + w.Node)
	p.result.Notices = append(p.result.Notices, fmt.Sprintf("the waiver for %s at %s %s (%s)", subject, w.Source, what, w.Reason))
}
