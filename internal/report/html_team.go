package report

import (
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/owner"
)

// ForTeam narrows the report to one team: its findings, with outages first, and the counts of its own services.
func (s Server) ForTeam(team *owner.Team, live *catalog.Snapshot) Server {
	if team == nil {
		return s
	}
	r := *s.Report
	for _, list := range []*[]finding.Finding{&r.Findings, &r.Pending, &r.Waived, &r.Resolved, &r.Dropped} {
		var own []finding.Finding
		for at := range *list {
			if team.IsConcernedBy(&(*list)[at]) {
				own = append(own, (*list)[at])
			}
		}
		*list = own
	}
	rank := func(f *finding.Finding) int {
		leavesOneDown := slices.ContainsFunc(f.Affected, func(a finding.Affected) bool { return a.Down })
		if f.Down || leavesOneDown {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(r.Findings, func(a, b finding.Finding) int { return rank(&a) - rank(&b) })
	r.UnlistedResolved, r.UnlistedDropped = 0, 0
	r.Summary = finding.Summary{}
	nodes := map[catalog.NodeKey]bool{}
	for key, instances := range live.Services {
		if !team.OwnsService(key) {
			continue
		}
		r.Summary.Services++
		r.Summary.Instances += len(instances)
		for _, i := range instances {
			nodes[i.NodeKey()] = true
		}
	}
	r.Summary.Nodes = len(nodes)
	s.whole = s.Report
	s.Report = &r
	s.team = team
	return s
}
