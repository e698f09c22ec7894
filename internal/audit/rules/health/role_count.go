package health

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// RoleCount is the rule role-count.
var RoleCount = &audit.Rule{
	ID: "role-count", Severity: finding.Error,
	Summary: "A role tag has no passing holder, or too many",
	Explanation: `Fires when a role tag is not held by the right number of instances in service. With no holder, clients of active.vault or primary.postgres get no answer. With two, they write to both.

Vault and Patroni need no spec. Vault is known by IDs of the form vault:HOST:PORT, and its leader by the tag active. Patroni is known by IDs of the form SCOPE/MEMBER, and its leader by the tag primary, master or standby-leader. For anything else, give roles in a spec file. An election that a watch sees gets 45 seconds, which count towards the hold. A holder in maintenance is no finding.

Example: two Patroni members pass their checks with the tag primary. That is an error.

Ask the cluster itself who leads, with vault status or patronictl list, and stop the other holder.`,
	Needs: []evidence.Kind{evidence.Specs}, Check: findRoleCounts, Outage: true, Worsens: finding.ByDistance,
	Explains: audit.Effects{Rules: []*audit.Rule{DegradedService}},
}

// election is longer than Vault and Patroni take, by default, to replace a leader that has died.
const election = 45 * time.Second

// role is a number of instances that must carry one of some tags. The first tag names it.
type role struct {
	tags   []string
	want   int
	source finding.Source
}

func findRoleCounts(in *audit.Input) audit.Result {
	var result audit.Result
	right := map[*finding.Finding]bool{}
	for _, s := range in.Services {
		for _, r := range rolesOf(s) {
			h := holdersOf(in, s, r)
			earlier := in.Earlier(finding.Finding{Scope: s.Scope, Service: s.Name, Field: r.field()})
			mayBeMore := !in.Snapshot.Coverage.SeesService(s.ServiceKey)
			areTooFew := len(h.passing) < r.want
			switch {
			case len(h.passing) == r.want:
				right[earlier] = true
			case areTooFew && mayBeMore, areTooFew && len(h.passing)+h.inMaintenance >= r.want:
			default:
				result.Add(wrongHolders(in, s, r, h))
			}
		}
	}
	// A service that has lost its last member, or all its role tags, has not got better.
	for _, open := range in.Open {
		s := in.Service(open.ServiceKey())
		switch {
		case right[open]:
		case s != nil && open.Source.File != "" && !slices.ContainsFunc(rolesOf(s), func(r role) bool { return r.field() == open.Field }):
			result.Drop(open, "no spec declares the role any more")
		default:
			result.NotChecked(open, "no passing holder of the role can be seen")
		}
	}
	return result
}

func (r role) field() string { return "roles." + r.tags[0] }

func rolesOf(s *match.Service) []role {
	var roles []role
	known := func(tag string) bool {
		return slices.ContainsFunc(roles, func(r role) bool { return r.tags[0] == tag })
	}
	for _, e := range s.Expected {
		for tag, want := range e.Roles {
			if !known(tag) {
				roles = append(roles, role{[]string{tag}, want, e.Source})
			}
		}
	}
	if leader := builtInLeaderTags(s); leader != nil && !slices.ContainsFunc(leader, known) {
		roles = append(roles, role{tags: leader, want: 1})
	}
	return roles
}

// builtInLeaderTags gives the tags that mark the leader, if every instance is Vault's or Patroni's own
// and some carry a role tag.
func builtInLeaderTags(s *match.Service) []string {
	all := func(hasID func(*catalog.Instance) bool, tags ...string) bool {
		return !slices.ContainsFunc(s.Instances, func(i *catalog.Instance) bool { return !hasID(i) }) &&
			slices.ContainsFunc(s.Instances, func(i *catalog.Instance) bool { return carriesAny(i, tags) })
	}
	switch {
	case all(hasVaultID, "active", "standby", "performance-standby"):
		return []string{"active"}
	case all(hasPatroniID, "primary", "master", "standby-leader", "replica"):
		return []string{"primary", "master", "standby-leader"}
	}
	return nil
}

func hasVaultID(i *catalog.Instance) bool {
	name, endpoint, _ := strings.Cut(i.ID, ":")
	colon := strings.LastIndexByte(endpoint, ':')
	mentionsVault := strings.Contains(name, "vault") || i.Meta["external-source"] == "vault"
	if name != i.Service || colon < 1 || !mentionsVault {
		return false
	}
	_, err := strconv.Atoi(endpoint[colon+1:])
	return err == nil
}

func hasPatroniID(i *catalog.Instance) bool {
	scope, member, _ := strings.Cut(i.ID, "/")
	// Patroni makes the scope fit for DNS to name the service.
	return member != "" && strings.EqualFold(i.Service, strings.Map(func(r rune) rune {
		if strings.ContainsRune("._ ", r) && !strings.ContainsRune(i.Service, r) {
			return '-'
		}
		return r
	}, scope))
}

func carriesAny(i *catalog.Instance, tags []string) bool {
	return slices.ContainsFunc(i.Tags, func(tag string) bool { return slices.Contains(tags, tag) })
}

// holders are the instances that carry a role's tag.
type holders struct {
	passing, failing []*catalog.Instance
	inMaintenance    int
}

func holdersOf(in *audit.Input, s *match.Service, r role) holders {
	var h holders
	for _, i := range s.Instances {
		switch {
		case !carriesAny(i, r.tags):
		case in.InService(i):
			h.passing = append(h.passing, i)
		case in.Snapshot.Health(i) == catalog.Maintenance:
			h.inMaintenance++
		default:
			h.failing = append(h.failing, i)
		}
	}
	return h
}

func wrongHolders(in *audit.Input, s *match.Service, r role, h holders) audit.Draft {
	var f audit.Draft
	if len(h.passing) > r.want {
		f = in.About(h.passing...)
		f.Advice = "Ask the cluster who leads, and stop the other holder before clients write to both."
	} else {
		suspects := h.failing
		if len(suspects) == 0 {
			suspects = s.Instances
		}
		f = in.About(suspects...)
		f.Absent = audit.Absence{Service: s.ServiceKey, Count: r.want - len(h.passing)}
		for _, i := range h.failing {
			f.AccountsFor = append(f.AccountsFor, audit.Target{Node: i.NodeKey(), ID: i.ID})
		}
		f.Advice = "Ask the cluster who leads, and look at why no healthy member has taken over."
	}
	if inElection(in, s, h.failing) {
		f.Wait.For = election
	}
	f.Field = r.field()
	f.Source = r.source
	f.Expected = catalog.Number(r.want)
	f.Actual = catalog.Number(len(h.passing))
	f.Message = fmt.Sprintf("the role %q is held by %s, and should be by %d", r.tags[0], phrase.Count(len(h.passing), "passing instance"), r.want)
	f.Message += sayMembers("holders", h.passing) + sayMembers("failing holders", h.failing)
	if len(h.passing)+len(h.failing) == 0 {
		f.Message += sayMembers("members", s.Instances)
	}
	sayFailingChecks(in, &f, h.failing)
	f.LastChange = in.LastChange(s.ServiceKey)
	return f
}

// inElection reports whether a watch has just seen the service change, or a holder fail.
func inElection(in *audit.Input, s *match.Service, failing []*catalog.Instance) bool {
	if in.SeenChanging(s.ServiceKey, election) {
		return true
	}
	observed := in.Observed(s.Scope)
	return len(observed) > 0 && slices.ContainsFunc(failing, func(i *catalog.Instance) bool {
		since := in.Past.Critical[i.Key()].Since
		return since.Sub(observed[len(observed)-1].From) > audit.SameMoment && in.Now.Sub(since) < election
	})
}

func sayMembers(what string, instances []*catalog.Instance) string {
	var nodes []string
	for _, i := range instances {
		nodes = append(nodes, i.Node)
	}
	if len(nodes) == 0 {
		return ""
	}
	return "; " + what + " on " + phrase.Names(nodes)
}
