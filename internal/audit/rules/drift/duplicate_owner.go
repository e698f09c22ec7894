package drift

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

// DuplicateOwner is the rule duplicate-owner.
var DuplicateOwner = &audit.Rule{
	ID: "duplicate-owner", Severity: finding.Warning, Requires: "specs", Needs: allSpecs,
	Summary: "Two specs declare one config entry or instance differently",
	Explanation: `Fires when two specs declare the same config entry, or the same instance by node and ID, and disagree. Each writer then undoes the other's work. An entry counts as the same in all federated datacenters. It also fires for a job file that would take a service name which another job or writer has, and for another spec that would take a job's, unless both name the same team.

Two declarations that agree are no finding. Nor are agent definitions with one ID, or files of one Nomad job, since they may be meant for different hosts or environments.

Example: Terraform sets the protocol of service-defaults/web to http, and an HCL file sets it to grpc. That is a warning, which names both files.

Keep one declaration. If the two are for different clusters, exclude one from this audit.`,
	Check: findDuplicateOwners, Foresees: true, InPlan: finding.PlanBreak,
}

func findDuplicateOwners(in *audit.Input) audit.Result {
	if in.IsPlan() {
		return audit.Result{Findings: takenNames(in)}
	}
	result := audit.Result{Findings: append(instanceOwners(in), entryOwners(in)...), Unchecked: slices.Clip(unseenEntries(in.Facts))}
	noteCompetingFiles(in, &result)
	return result
}

// takenNames finds the specs that would join a service of somebody else's, where either of the two is a job.
func takenNames(in *audit.Input) []audit.Draft {
	var found []audit.Draft
	for _, r := range in.Plan().Registrations() {
		if !r.IsNew || r.Kind != "" || audit.HoldsUnknown(r.Service) {
			continue
		}
		team := in.TeamOf(r.Instance)
		isRival := func(i *catalog.Instance) bool {
			isTeamMate := team != "" && in.TeamOf(i) == team
			if r.Want.Job == nil {
				// Other writers declare each host's instance by itself.
				return !isTeamMate && audit.IsNomadTask(i.ID)
			}
			return !isTeamMate && !isOfJob(in, i, r.Want.Job)
		}
		instances := in.Snapshot.Services[r.ServiceKey()]
		at := slices.IndexFunc(instances, isRival)
		if at < 0 {
			continue
		}
		f := in.About(r.Instance, instances[at])
		f.Field = "name"
		f.Source = r.Want.SourceOf("name")
		taker := "the spec"
		if r.Want.Job != nil {
			taker = fmt.Sprintf("job %q", r.Want.Job.Name)
		}
		f.Message = taker + " takes a service name that is in use, and the two get each other's traffic"
		f.Advice = "Give the service a name of its own. If they are meant to share it, name the same team in the meta of both."
		found = append(found, f)
	}
	return found
}

// isOfJob reports an instance that another group of the job registers. A namesake with the same ID is another job's.
func isOfJob(in *audit.Input, i *catalog.Instance, job *spec.Job) bool {
	if want := in.Plan().SpecOf(i); want != nil {
		return want.Job == job
	}
	return slices.ContainsFunc(in.Service(i.ServiceKey()).Expected, func(e *spec.Service) bool {
		return e.Job == job && e.ID.Match(i.ID) && match.Fits(e, i)
	})
}

func nameOwners(f *audit.Draft, first, second finding.Source) {
	f.Field = "owner"
	f.Expected = catalog.Text("one declaration")
	f.Actual = catalog.List([]string{first.String(), second.String()})
}

func instanceOwners(in *audit.Input) []audit.Draft {
	var found []audit.Draft
	firstOwners := map[catalog.InstanceKey]*spec.Service{}
	for _, b := range in.ExpectedServices {
		want := b.Want
		if !namesOneInstance(want) || len(b.Sites) == 0 {
			continue
		}
		key := catalog.InstanceKey{Scope: b.Scope, Node: strings.ToLower(want.Node), ID: want.ID.String()}
		first := firstOwners[key]
		if first == nil {
			firstOwners[key] = want
			continue
		}
		field := disagreement(first, want)
		if field == "" {
			continue
		}
		f := audit.Draft{Finding: finding.Finding{
			Scope: key.Scope, Service: first.Name.String(), Count: 1, Source: want.Source, Writer: writerOfOrigin(want.Origin),
			Instances: []finding.Instance{{Node: want.Node, ID: key.ID}},
			Message:   "two specs declare one instance and disagree on its " + field,
			Advice:    "Keep one of the two declarations: each writer undoes the other's work.",
		}}
		nameOwners(&f, first.Source, want.Source)
		found = append(found, f)
	}
	return found
}

// disagreement names a field that both declare, and differently.
func disagreement(a, b *spec.Service) string {
	differ := func(x, y spec.Pattern) bool { return !x.Match(y.String()) && !y.Match(x.String()) }
	within := func(x, y *spec.Service) bool {
		texts := match.PatternTexts(y.Tags.Items)
		if match.InOrder(x.Tags, texts) {
			return true
		}
		orderCounts := x.Tags.Ordered && y.Tags.Ordered
		return !orderCounts && match.Mismatches(x.Tags, texts) == 0
	}
	switch {
	case differ(a.Name, b.Name):
		return "name"
	case a.Port != nil && b.Port != nil && *a.Port != *b.Port:
		return "port"
	case a.Address != nil && b.Address != nil && differ(*a.Address, *b.Address):
		return "address"
	case a.Tags != nil && b.Tags != nil && !within(a, b) && !within(b, a):
		return "tags"
	}
	for key, value := range a.Meta.Values {
		if other, declared := b.Meta.Values[key]; declared && differ(value, other) {
			return "meta"
		}
	}
	return ""
}

func entryOwners(in *audit.Input) []audit.Draft {
	var found []audit.Draft
	type part struct {
		catalog.EntryKey
		source string
	}
	firstOwners := map[part]*spec.Entry{}
	// The specs of whole entries come first, as each owns the sources that others declare by themselves.
	bindings := slices.SortedStableFunc(slices.Values(in.ExpectedEntries), func(a, b *match.EntryBinding) int {
		return strings.Compare(a.Want.OnlySource, b.Want.OnlySource)
	})
	for _, b := range bindings {
		want := b.Want
		sites := sitesSharing(in.Snapshot.Coverage, b)
		for _, site := range sites {
			if site.Enterprise && site.Partition != cmp.Or(want.Partition, catalog.Default) && len(sites) > 1 {
				continue
			}
			key := catalog.EntryKey{Scope: site.Scope(), Kind: want.Kind, Name: want.Name}
			key.Namespace = match.EntryNamespace(want, site)
			first := cmp.Or(firstOwners[part{EntryKey: key}], firstOwners[part{key, want.OnlySource}])
			if first == nil {
				firstOwners[part{key, want.OnlySource}] = want
				continue
			}
			if first.Job != nil && want.Job != nil && first.Job.Key() == want.Job.Key() {
				continue // These are versions of one job.
			}
			leeway := configentry.Leeway{
				Ignore: slices.Concat(first.Ignore, want.Ignore), IgnoreKeys: slices.Concat(first.IgnoreKeys, want.IgnoreKeys),
				OnlySource: want.OnlySource,
			}
			changes := configentry.Drift(want.Entry, leeway, first.Entry, site.Enterprise)
			if len(changes) == 0 {
				continue
			}
			f := aboutEntry(want, b.Scope, catalog.WriterUnknown)
			nameOwners(&f, first.Source, want.Source)
			f.Message = "two specs declare this config entry and disagree on " + changes[0].Field
			f.Advice = "Keep one of the two declarations: each write replaces the whole entry. If they are for different clusters, exclude one."
			found = append(found, f)
		}
	}
	return found
}

// sitesSharing gives the sites that a declared entry reaches. Consul copies it to every datacenter of the federation.
func sitesSharing(coverage catalog.Coverage, b *match.EntryBinding) []*catalog.Site {
	scope := b.Want.Scope
	if len(b.Sites) == 0 && !slices.Contains(coverage.Unasked, scope.Datacenter) {
		return nil
	}
	scope.Datacenter = ""
	return coverage.SitesFor(scope)
}
