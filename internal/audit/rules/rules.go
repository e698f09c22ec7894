// Package rules is the table of rules. Each is one file in the package of its family.
package rules

import (
	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/rules/access"
	"consul-auditor/internal/audit/rules/churn"
	"consul-auditor/internal/audit/rules/drift"
	"consul-auditor/internal/audit/rules/health"
	"consul-auditor/internal/audit/rules/hygiene"
	"consul-auditor/internal/audit/rules/membership"
	"consul-auditor/internal/audit/rules/mesh"
	"consul-auditor/internal/audit/rules/routing"
)

// All lists the rules, in the order in which they run and in which the manual gives them.
var All = []*audit.Rule{
	drift.MissingService,
	drift.UnexpectedService,
	drift.InstanceCount,
	drift.TagDrift,
	drift.TagOrder,
	drift.MetaDrift,
	drift.FieldDrift,
	drift.CheckDrift,
	drift.NamespaceDrift,
	drift.DuplicateOwner,
	drift.NodeDrift,
	drift.ConfigEntryMissing,
	drift.ConfigEntryDrift,
	drift.ReplicationStalled,
	mesh.UnexpectedConfigEntry,
	mesh.DanglingReference,
	mesh.DeniedUpstream,
	mesh.PeeringBroken,
	churn.Flapping,
	churn.RewriteChurn,
	churn.InstanceChurn,
	churn.CheckFlapping,
	churn.MassRemoval,
	churn.ReregistrationLoop,
	churn.SilentRewrites,
	health.NodeFailed,
	health.UnhealthyService,
	health.DegradedService,
	health.ForgottenMaintenance,
	health.ServiceVanished,
	health.UnmonitoredCheck,
	health.CheckTakeover,
	membership.NodeIdentity,
	membership.AgentOutOfSync,
	membership.GhostNode,
	hygiene.UnexpandedVariable,
	hygiene.MixedNamespaces,
	health.OrphanSidecar,
	health.ZombieInstance,
	hygiene.EndpointConflict,
	hygiene.UnreachableAddress,
	hygiene.CaseCollision,
	churn.SharedNomadAgent,
	churn.DoomedRegistration,
	routing.Conflict,
	routing.RejectedRoute,
	health.RoleCount,
	access.ViewIncomplete,
}
