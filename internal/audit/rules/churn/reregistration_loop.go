package churn

import (
	"cmp"
	"fmt"
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// ReregistrationLoop is the rule reregistration-loop.
var ReregistrationLoop = &audit.Rule{
	ID: "reregistration-loop", Severity: finding.Info,
	Announced: "only once an agent's metrics confirm it, after the hold",
	Summary:   "Nomad registers a service again at each sync, as Consul holds it in another form",
	Explanation: `Fires when what Nomad would register differs from what Consul holds, in a way that makes Nomad register it again at each sync. No index moves, but each time the agent rewrites its state, restarts the service's checks and reconfigures its proxy. One scan finds it. There is one finding for each service and field.

Upstreams are compared only with --nomad or the job files. The finding becomes a warning once silent-rewrites has seen the loop in an agent's metrics, and then explains that finding.

Example: an upstream in a job has no destination_type, and Consul fills in "service". Nomad then registers the service every 30 seconds. That is info.

Make the edit that the finding names, here destination_type = "service". For some causes it says that no edit is known.`,
	Needs: []evidence.Kind{evidence.Specs, evidence.Nomad}, Check: findReregistrationLoops, Foresees: true,
	Explains:    audit.Effects{Rules: []*audit.Rule{SilentRewrites}},
	ValueLabels: [2]string{"Nomad sends", "Consul holds"},
}

func findReregistrationLoops(in *audit.Input) audit.Result {
	var result audit.Result
	predicted := predictLoops(in.Facts)
	for _, loop := range predicted.loops {
		result.Add(aboutLoop(in, loop))
	}
	for _, open := range in.Open {
		if slices.Contains(predicted.unjudged, open.ServiceKey()) {
			result.NotChecked(open, "no job says what Nomad sends for one of its sidecars")
		}
	}
	var names []string
	for _, key := range predicted.unjudged {
		names = append(names, key.Name)
	}
	if len(names) > 0 {
		result.Note("whether Nomad keeps registering "+phrase.CountAndName(names, "service"), "that takes --nomad or their job files")
	}
	return result
}

func aboutLoop(in *audit.Input, loop *predictedLoop) audit.Draft {
	f := in.About(loop.instances...)
	f.Field = loop.field
	words := loop.describe()
	f.Actual = words.holds
	f.Source = words.source
	f.Cause = words.why
	f.Message = fmt.Sprintf("Nomad registers %s again %s, because %s", phrase.Count(f.Count, "instance"), words.period, words.why)
	f.Advice = words.advice
	if loop.sidecar.Name != "" {
		f.AlsoAbout(loop.sidecar)
	}
	earlier := in.Earlier(f.Finding)
	// A later scan may have no metrics. The loop is the same.
	isConfirmed := earlier != nil && earlier.Severity > finding.Info && in.For(f.Finding).Severity == 0
	for _, i := range loop.instances {
		if in.IsPlan() {
			break
		}
		if seen := measureAgents(in.Facts)[i.NodeKey()]; seen != nil && seen.confirms {
			isConfirmed = true
			if seen.isAllPredicted {
				f.AccountsFor = append(f.AccountsFor, audit.Target{Node: i.NodeKey()})
			}
		}
	}
	if isConfirmed {
		f.Message += "; an agent's metrics confirm it"
		f.Severity = cmp.Or(in.For(f.Finding).Severity, finding.Warning)
	}
	return f
}
