package drift

import (
	"fmt"
	"slices"
	"strings"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/audit/rules/mesh"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/spec"
)

// MissingService is the rule missing-service.
var MissingService = &audit.Rule{
	ID: "missing-service", Severity: finding.Error, Requires: "specs", Needs: allSpecs,
	Announced: "after the hold; after 2 minutes, and at most 5, while a new allocation or pod has not registered",
	AlsoTells: "for a job of which nothing runs, the owner of each of its services",
	Summary:   "An expected service, sidecar or named instance is absent",
	Explanation: `Fires when a spec expects a service, a sidecar or a named instance, and the catalog does not have it. With --nomad or --kubernetes, it also fires when the scheduler wants a service of which nothing runs, and gives the scheduler's reason. With --kubernetes, it fires too when a ready pod, or a Service that catalog sync should register, has been absent for 40 seconds.

It is only info if a live scheduler says that the service was stopped, scaled to 0 or never deployed. A service that is absent with its sidecar is one finding, and so is a Nomad job of which nothing runs. The latter is info if the job was only found in a folder and never seen running, unless the config sets exhaustive. A service that ACLs may hide is never called missing.

Example: a spec names billing, and its last instance deregisters. That is an error at once, and is announced 60 seconds later.

Start the service or repair its registration. If it is retired, take it out of the spec.`,
	Check: findMissingServices, Recheck: recheckAnywhere, InPlan: finding.PlanAdd, Outage: true, Explains: mesh.ExplainsReferences,
}

// jobField is that of the one finding on a job of which nothing runs. Its expected value lists the job's services.
const jobField = "job"

// absences gathers what is absent into findings: one for a stopped job, and one for a service's named instances.
type absences struct {
	*audit.Input
	audit.Result
	running map[*spec.Job]bool
	// absentByScheduler holds, in lower case, the names of the services that a live scheduler misses.
	absentByScheduler map[string]bool
	// These give the places of such findings in the result.
	byJob     map[jobAbsence]int
	byService map[catalog.ServiceKey]int
}

// jobAbsence keeps apart the services of a job that a scheduler does not want, from those that are missed.
type jobAbsence struct {
	job        *spec.Job
	isUnwanted bool
}

func findMissingServices(in *audit.Input) audit.Result {
	a := absences{
		Input: in, running: map[*spec.Job]bool{}, absentByScheduler: map[string]bool{},
		byJob: map[jobAbsence]int{}, byService: map[catalog.ServiceKey]int{},
	}
	absentNames := map[string]bool{}
	for _, b := range in.ExpectedServices {
		if b.Want.Job != nil && len(b.Slots) > 0 {
			a.running[b.Want.Job] = true
		}
		if b.Absent() {
			absentNames[b.Want.Name.String()] = true
		}
		if b.Absent() && b.Want.Origin.IsLive() {
			a.absentByScheduler[strings.ToLower(b.Want.Name.String())] = true
		}
	}
	unseen := audit.Unseen{}
	for _, b := range in.ExpectedServices {
		switch {
		case !b.Absent(), b.Want.Parent != nil && absentNames[b.Want.Parent.String()]:
		case len(b.Unseen) == 0:
			a.add(b)
		default:
			unseen.Add(b.Want.Name.String(), b.Unseen...)
			if b.Want.Name.Known() {
				a.Verify = append(a.Verify, b.Key())
			}
		}
	}
	for at := range a.Findings {
		f := &a.Findings[at]
		if f.Cause != "" {
			f.Message += "; " + f.Cause
		}
		f.Down = f.Down && f.Severity != finding.Info
		if f.Severity == finding.Info {
			f.Affected = nil
		}
		f.LastChange = in.LastChange(f.ServiceKey())
		f.Absent = audit.Absence{Service: f.ServiceKey(), Count: max(len(f.Instances), 1), Instances: f.Instances}
		if f.Field == jobField {
			mesh.AccountFor(in.Facts, f, f.Expected.List...)
		} else {
			mesh.AccountFor(in.Facts, f, f.Service)
		}
		if node := in.AgentHolding(f.ServiceKey()); node != "" && len(f.Instances) == 0 {
			f.Advice = fmt.Sprintf("The agent on %s has the service, and has not got it into the catalog. %s", node, audit.SyncAdvice)
		}
	}
	a.addUnregisteredPods(absentNames, unseen)
	a.addUnsyncedServices()
	a.Result.Unchecked = append(a.Result.Unchecked, unseen.Failures(in.Facts, "expected service")...)
	a.keepSchedulersLastWord()
	a.judgeOpen()
	return a.Result
}

func (a *absences) add(b *match.ServiceBinding) {
	want := b.Want
	f := audit.Draft{Finding: finding.Finding{
		Scope: b.Scope, Service: want.Name.String(), Count: want.Count.Min, Source: want.Source, Writer: writerOfOrigin(want.Origin),
		Expected: countValue(want.Count), Actual: catalog.Number(0),
		Message: "no instance is registered", Advice: startAdvice(want.Origin),
	}}
	f.Down = !slices.ContainsFunc(b.Matches, a.isReallyServed)
	if want.ID != nil && want.Origin != spec.Wanted {
		instance := finding.Instance{Node: want.Node, ID: want.ID.String()}
		f.MustLast(finding.Symptom{Instance: instance, MustLast: want.MayPause}, finding.Awaited)
	}
	if !a.askScheduler(&f, b) {
		return
	}
	hasKnownID := want.ID != nil && want.ID.Known()
	switch {
	case want.Job != nil && !a.running[want.Job]:
		a.addToJob(f, want.Job)
	case hasKnownID && want.Node != "", hasKnownID && len(b.Matches) > 0:
		a.addInstance(f, finding.Instance{Node: want.Node, ID: want.ID.String()})
	case len(b.Matches) > 0:
		f.Message = "the service is registered, but no instance of it comes from this spec"
		a.Add(f)
	default:
		a.Add(f)
	}
}

// isReallyServed does not count an instance whose allocation or pod has ended, although Consul would hand it out.
func (a *absences) isReallyServed(s *match.Service) bool {
	return slices.ContainsFunc(s.Instances, func(i *catalog.Instance) bool {
		tie := a.Workload.Of(i)
		hasEnded := tie != nil && tie.Ours && tie.Fault != ""
		return a.InService(i) && !hasEnded
	})
}

func (a *absences) addToJob(f audit.Draft, job *spec.Job) {
	key := jobAbsence{job, f.Severity == finding.Info}
	if at, seen := a.byJob[key]; seen {
		a.Findings[at].Down = a.Findings[at].Down && f.Down
		a.Findings[at].Wait.Symptoms = append(a.Findings[at].Wait.Symptoms, f.Wait.Symptoms...)
		if names := &a.Findings[at].Expected.List; !slices.Contains(*names, f.Service) {
			*names = append(*names, f.Service)
			// The finding goes by the job's first service. The others may belong to other teams.
			a.Findings[at].Affected = append(a.Findings[at].Affected, finding.Affected{Scope: f.Scope, Service: f.Service, Down: f.Down})
		}
		return
	}
	a.byJob[key] = len(a.Findings)
	f.Field = jobField
	f.Source = job.Source
	f.Expected = catalog.List([]string{f.Service})
	f.Actual = catalog.List(nil)
	f.Message = fmt.Sprintf("nothing that job %q declares is registered", job.Name)
	if job.Found && !a.Past.Jobs[job.Key()] && !a.Exhaustive && f.Cause == "" {
		f.Severity = finding.Info
		if a.MayBeRetired(job) {
			f.Message += "; it was never seen running, so it may be retired"
		}
	}
	a.Add(f)
}

func (a *absences) addInstance(first audit.Draft, absent finding.Instance) {
	at, seen := a.byService[first.ServiceKey()]
	if !seen {
		at = len(a.Findings)
		a.byService[first.ServiceKey()] = at
		first.Count = 0
		first.Expected = catalog.List(nil)
		first.Actual = catalog.Value{}
		a.Add(first)
	}
	f := &a.Findings[at]
	if seen {
		f.Wait.Symptoms = append(f.Wait.Symptoms, first.Wait.Symptoms...)
	}
	if slices.Contains(f.Instances, absent) {
		return
	}
	f.Count++
	if len(f.Instances) < finding.MaxInstances {
		f.Instances = append(f.Instances, absent)
		f.Expected.List = append(f.Expected.List, absent.ID)
	}
	f.Message = phrase.Count(f.Count, "declared instance") + " not registered"
}

// judgeOpen keeps a finding from being called fixed unless its service is now where its spec wants it.
func (a *absences) judgeOpen() {
	if len(a.Open) == 0 {
		return
	}
	byName := map[string][]*match.ServiceBinding{}
	for _, b := range a.ExpectedServices {
		name := b.Want.Name.String()
		byName[name] = append(byName[name], b)
	}
	for _, open := range a.Open {
		named := byName[open.Service]
		absentFromItsSpec := func(b *match.ServiceBinding) bool { return b.Absent() && b.Want.Source.File == open.Source.File }
		switch {
		case open.Field == podsField:
			a.judgeOpenPods(open)
		case open.Field == syncField:
			a.judgeOpenSync(open)
		case slices.ContainsFunc(named, absentFromItsSpec):
			a.NotChecked(open, "its spec still has something that is not registered")
		case slices.ContainsFunc(named, func(b *match.ServiceBinding) bool { return len(b.Slots) > 0 && !b.WrongNamespace }):
		case slices.ContainsFunc(named, func(b *match.ServiceBinding) bool { return b.WrongNamespace }):
			a.NotChecked(open, "it is registered, but in another namespace or partition")
		case a.Workload.IntentOf(open.ServiceKey()).Wanted() > 0:
			a.NotChecked(open, "it is starting, and has not registered yet")
		case a.Workload.IntentOf(open.ServiceKey()).IsStopped():
			a.Drop(open, "it was stopped or scaled to 0")
		default:
			a.Drop(open, "no spec requires it any more")
		}
	}
}
