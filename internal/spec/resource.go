package spec

import (
	"strings"
	"time"
)

// KindRegistration is the one kind of consul-k8s resource that is read, and declares no config entry.
const KindRegistration = "Registration"

// SyncGrace is how long consul-k8s may take to bring a new or edited resource to Consul.
const SyncGrace = time.Minute

// LiveResource is a resource of consul-k8s in a cluster, with what its controller says of it.
type LiveResource struct {
	// Declares holds its expectations, or the error that keeps it from being read.
	Declares *Set
	// Deleting marks one that waits for the controller to clear it from Consul. It expects nothing any more.
	Deleting bool
	// Changed is when it was made or last edited, and Synced when the controller last brought it to Consul.
	Changed, Synced time.Time
	// Failure is the controller's reason, if its last try failed.
	Failure string
}

// ResourceSource stands in the place of a file for what a live resource declares.
func ResourceSource(kind, namespace, name string) string {
	if namespace != "" {
		name = namespace + "/" + name
	}
	return "Kubernetes " + kind + " " + name
}

// IsUnsynced reports whether the controller has yet to bring the resource, as it is now, to Consul.
func (r *LiveResource) IsUnsynced() bool { return r.Synced.IsZero() || r.Synced.Before(r.Changed) }

// CannotBeDeleted reports that the controller has tried to clear the resource from Consul, and failed.
func (r *LiveResource) CannotBeDeleted() bool {
	return r.Deleting && strings.Contains(r.Failure, "deleting")
}
