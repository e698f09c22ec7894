package drift

import (
	"fmt"
	"strings"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
)

const (
	orUpdate      = ", or update the spec if the catalog is right."
	registerAgain = "Send the registration to /v1/catalog/register again"
	orRetire      = ", or take it out of the spec if it is retired."
)

// writerOfOrigin tells who should have registered what is absent.
func writerOfOrigin(origin spec.Origin) catalog.Writer {
	switch origin {
	case spec.NomadFile, spec.NomadLive, spec.Wanted:
		return catalog.WriterNomad
	case spec.Terraform:
		return catalog.WriterTerraform
	case spec.ConsulFile:
		return catalog.WriterAgent
	case spec.Kubernetes:
		return catalog.WriterK8s
	default:
		return catalog.WriterUnknown
	}
}

// repairAdvice says how to make the writer register again.
func repairAdvice(writer catalog.Writer) string {
	switch writer {
	case catalog.WriterTerraform:
		return "Apply the Terraform configuration again" + orUpdate
	case catalog.WriterK8sSync, catalog.WriterK8sInject, catalog.WriterK8s:
		return "Correct the Kubernetes resource or its consul.hashicorp.com annotations" + orUpdate
	case catalog.WriterAgent:
		return "Correct the service's definition on its agent and run consul reload" + orUpdate
	default:
		return "Correct whatever registers the service" + orUpdate
	}
}

const replaceAllocations = "replace its allocations (nomad job restart -reschedule)"

// nomadAdvice goes by whether Nomad's sync with its agent looks at the field.
func nomadAdvice(drift *fieldDrift) string {
	isOfSidecar := audit.IsSidecar(drift.instances[0])
	isSynced := drift.Field == "tags" || strings.HasPrefix(drift.Field, catalog.FieldUpstreams)
	if !isOfSidecar {
		isSynced = drift.Field != catalog.FieldNative
	}
	switch {
	case !isSynced && drift.fromWhatRuns:
		return "Nomad never repairs this in a running allocation, and running the job again changes nothing. Instead, " + replaceAllocations + "."
	case !isSynced:
		return "Run the job if the file has changed (nomad job run). Nomad never repairs this in a running allocation, so then " +
			replaceAllocations + orUpdate
	case drift.fromWhatRuns:
		return "Nomad repairs this at its next sync, within 30 seconds. If it stays, see in the Nomad client's log whether that " +
			"can write to Consul, and look for another writer."
	}
	return "Run the job as it is written (nomad job run)" + orUpdate
}

// allowForRevert keeps a finding from advising a release that Nomad has just taken back.
func allowForRevert(in *audit.Input, e *spec.Service, f *audit.Draft) {
	intent := in.Workload.IntentFor(e)
	if e.Origin != spec.NomadFile || !intent.IsKnown() {
		return
	}
	g := intent[0]
	cause := fmt.Sprintf("Nomad reverted version %d of the job, as its deploy failed", g.Version-1)
	// Nomad forgets a deployment after an hour.
	earlier := in.Earlier(f.Finding)
	wasReverted := earlier != nil && earlier.Cause == cause
	if g.Reverted || wasReverted {
		f.Cause = cause
		f.Message += "; " + cause
		f.Advice = "If the file still has that release, running it would fail again. Repair the release, or take the file back to what runs."
	}
}

func startAdvice(origin spec.Origin) string {
	switch origin {
	case spec.NomadFile, spec.NomadLive:
		return "See why it does not run or register (nomad job status)" + orRetire
	case spec.Terraform:
		return "Apply the Terraform configuration again" + orRetire
	case spec.Payload:
		return registerAgain + orRetire
	case spec.Kubernetes:
		return rewriteAdvice(origin) + orRetire
	case spec.ConsulFile:
		return "Put the definition on its agents and run consul reload" + orRetire
	default:
		return "Start the service or repair its registration" + orRetire
	}
}

// rewriteAdvice says how to make the owner write an entry or a node again.
func rewriteAdvice(origin spec.Origin) string {
	switch origin {
	case spec.Terraform:
		return "Apply the Terraform configuration again"
	case spec.Payload:
		return registerAgain
	case spec.NomadFile, spec.NomadLive:
		return "Nomad writes a gateway's entry only when its job is run, so run the job again (nomad job run)"
	case spec.Kubernetes:
		return "consul-k8s does not watch Consul. If kubectl describe shows no failure of the resource, " + restartController
	default:
		return "Write the entry again (consul config write)"
	}
}
