package audit

import (
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

const whyTranslated = "the agent has translate_wan_addrs, and gives WAN addresses in their place; audit through an agent of that datacenter"

// SpareTranslated keeps open the findings about these fields whose subject shows only its WAN address.
func (r *Result) SpareTranslated(in *Input, fields ...string) {
	for _, f := range in.Open {
		if slices.Contains(fields, f.Field) && isTranslated(in.Snapshot, f) {
			r.NotChecked(f, whyTranslated)
		}
	}
}

func isTranslated(s *catalog.Snapshot, f *finding.Finding) bool {
	onTranslatedNode := func(key catalog.NodeKey) bool { return s.Nodes[key] != nil && s.Nodes[key].Translated }
	if f.Service == "" {
		return onTranslatedNode(f.Scope.Node(f.Node))
	}
	for _, key := range evidence.ServicesOf(f) {
		for _, i := range s.Services[key] {
			hasItsNodesAddress := i.Address == "" && onTranslatedNode(i.NodeKey())
			if i.Translated || hasItsNodesAddress {
				return true
			}
		}
	}
	return false
}

// NoteTranslated says how many instances have an address and port that could not be compared with their specs.
func (r *Result) NoteTranslated(in *Input) {
	count := 0
	for _, s := range in.Services {
		for _, i := range s.Instances {
			if i.Translated && len(s.Expected) > 0 {
				count++
			}
		}
	}
	if count > 0 {
		r.Note("the address and port of "+phrase.Count(count, "instance"), whyTranslated)
	}
}
