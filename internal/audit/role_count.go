package audit

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

var roleCountRule = Rule{
	ID: roleCountID, Severity: finding.Error, Basis: OnCatalog,
	Summary: "A role tag has no passing holder, or too many",
	Explanation: `With no holder, clients of active.vault or primary.postgres get no answer. With two, they write to both. An instance counts as a holder if it carries the tag and Consul would hand it out, so a warning check still counts.

Vault is known by IDs of the form vault:HOST:PORT with the tags active and standby. Patroni is known by IDs of the form SCOPE/MEMBER, in the service named after the scope, with its role tags; master, primary and standby-leader all mark the leader. For anything else, give roles in the spec.

While watching, an election is given 45 seconds. The rule stays silent while the holder is in maintenance, and does not count holders as too few where ACLs may hide one.

Ask the cluster itself who leads, with vault status or patronictl list.`,
	whole: findRoleCounts,
}

// election is longer than Vault and Patroni take, by default, to replace a leader that has died.
const election = 45 * time.Second

// role is a number of instances that must carry one of some tags. The first tag names it.
type role struct {
	tags   []string
	want   int
	source finding.Source
}

func findRoleCounts(p *pass, _ RuleSettings) []finding.Finding {
	var found []finding.Finding
	for _, s := range p.services {
		for _, r := range rolesOf(s) {
			found = append(found, p.judgeRole(s, r)...)
		}
	}
	return found
}

func rolesOf(s *service) []role {
	var roles []role
	known := func(tag string) bool {
		return slices.ContainsFunc(roles, func(r role) bool { return r.tags[0] == tag })
	}
	for _, e := range s.expected {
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
func builtInLeaderTags(s *service) []string {
	all := func(hasID func(*catalog.Instance) bool, tags ...string) bool {
		return !slices.ContainsFunc(s.instances, func(i *catalog.Instance) bool { return !hasID(i) }) &&
			slices.ContainsFunc(s.instances, func(i *catalog.Instance) bool { return carriesAny(i, tags) })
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
	if name != i.Service || colon < 1 || !strings.Contains(name, "vault") && i.Meta["external-source"] != "vault" {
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

func (p *pass) judgeRole(s *service, r role) []finding.Finding {
	var passing, failing []*catalog.Instance
	resting := 0
	for _, i := range s.instances {
		switch {
		case !carriesAny(i, r.tags):
		case p.inService(i):
			passing = append(passing, i)
		case p.Snapshot.Health(i) == catalog.Maintenance:
			resting++
		default:
			failing = append(failing, i)
		}
	}
	var f finding.Finding
	switch {
	case len(passing) > r.want:
		f = p.about(passing...)
		f.Advice = "Ask the cluster who leads, and stop the other holder before clients write to both."
	case len(passing)+resting >= r.want || !p.Snapshot.Coverage.SeesService(s.ServiceKey):
		return nil
	default:
		if len(failing) == 0 {
			failing = s.instances
		}
		f = p.about(failing...)
		f.Advice = "Ask the cluster who leads, and look at why no healthy member has taken over."
	}
	f.Field, f.Source, f.Expected, f.Actual = "roles."+r.tags[0], r.source, catalog.Number(r.want), catalog.Number(len(passing))
	f.Message = fmt.Sprintf("the role %q is held by %s, and should be by %d", r.tags[0], counted(len(passing), "passing instance"), r.want)
	if _, open := p.Memory.Open[idUnder(roleCountID, f)]; !open && p.inElection(s, failing) {
		return nil
	}
	return []finding.Finding{f}
}

// inElection reports whether a watch has just seen the service change, or a holder fail.
func (p *pass) inElection(s *service, failing []*catalog.Instance) bool {
	if p.seenChanging(s.ServiceKey, election) {
		return true
	}
	looks := p.Memory.Looks
	return len(looks) > 0 && slices.ContainsFunc(failing, func(i *catalog.Instance) bool {
		since := p.Memory.CriticalSince[i.Key()]
		return since.Sub(looks[len(looks)-1].From) > sameMoment && p.Now.Sub(since) < election
	})
}
