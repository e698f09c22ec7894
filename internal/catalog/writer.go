package catalog

import "strings"

// Writer names the program that made a registration, as far as its markers tell.
type Writer string

// The writers that can be told apart. Any other external-source is passed through as it is.
const (
	WriterConsul     Writer = "consul"
	WriterNomad      Writer = "nomad"
	WriterTerraform  Writer = "terraform"
	WriterK8sSync    Writer = "consul-k8s-sync"
	WriterK8sInject  Writer = "consul-k8s-inject"
	WriterK8s        Writer = "consul-k8s"
	WriterAgent      Writer = "agent"
	WriterCatalogAPI Writer = "catalog-api"
	WriterUnknown    Writer = "unknown"
)

// NomadTaskPrefix starts the ID of every service that Nomad registers for an allocation.
const NomadTaskPrefix = "_nomad-task-"

const uuidLength = 36

// WriterOf tells who registered the instance. The node, which may be nil, settles unmarked ones.
func WriterOf(i *Instance, node *Node) Writer {
	source := i.Meta["external-source"]
	switch {
	case strings.HasPrefix(i.ID, "_nomad-"):
		return WriterNomad
	case i.IsConsulServer():
		return WriterConsul
	case i.Meta["managed-by"] == "consul-k8s-endpoints-controller":
		return WriterK8sInject
	case source == "consul-api-gateway" && i.Meta["pod-name"] != "":
		return WriterK8sInject
	case source == "kubernetes":
		return WriterK8sSync
	case source != "":
		return Writer(source)
	case node.HasAgent():
		return WriterAgent
	case node == nil:
		return WriterUnknown
	}
	return WriterCatalogAPI
}

// IsConsulServer reports whether this is the registration that Consul keeps for one of its servers.
func (i *Instance) IsConsulServer() bool { return i.Service == "consul" && i.ID == "consul" }

// IsPlatform reports whether Consul or Nomad registered the instance for itself.
func (i *Instance) IsPlatform() bool {
	return i.IsConsulServer() || i.IsNomadClient() || strings.HasPrefix(i.ID, "_nomad-server-")
}

// AllocationID gives the Nomad allocation behind an instance ID, or "" if Nomad did not make the ID.
func AllocationID(instanceID string) string {
	rest, ok := strings.CutPrefix(instanceID, NomadTaskPrefix)
	if !ok || len(rest) < uuidLength {
		return ""
	}
	return rest[:uuidLength]
}

// IsNomadClient reports whether this is the registration that a Nomad client makes for itself.
func (i *Instance) IsNomadClient() bool { return strings.HasPrefix(i.ID, "_nomad-client-") }
