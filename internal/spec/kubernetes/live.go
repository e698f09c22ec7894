package kubernetes

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/configentry"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/document"
	"consul-auditor/internal/tree"
)

// Reads reports whether resources of a kind declare something that is compared.
func Reads(kind string) bool {
	return kind == spec.KindRegistration ||
		slices.ContainsFunc(configentry.Kinds, func(k configentry.Kind) bool { return k.Resource == kind })
}

// ReadLive reads one resource as the API server gives it. The source is what its expectations have for a file.
func ReadLive(source string, text []byte, namespaces spec.KubernetesNamespaces) *spec.LiveResource {
	resource, err := tree.ParseJSON(text)
	if err != nil {
		return &spec.LiveResource{Declares: &spec.Set{Errors: []*spec.Error{spec.FileError(source, err)}}}
	}
	resource.Walk(func(t *tree.Node) { t.Line = 0 })
	live := stateOf(resource)

	r := reader{document.NewBuilder(&spec.File{Path: source}, spec.Kubernetes), namespaces}
	r.resource(resource)
	live.Declares = &r.Set
	_, err = r.Result(whyEmpty)
	fault, isFaulty := errors.AsType[*spec.Error](err)
	// An entry that Consul refuses is still expected: the finding then gives the controller's reason.
	isUnsynced := live.Failure != "" || live.Synced.IsZero()
	isRefusedEntry := len(r.Entries) == 1 && r.Entries[0].Kind != "" && isUnsynced
	if isFaulty && !isRefusedEntry {
		live.Declares = &spec.Set{Errors: []*spec.Error{fault}}
	}
	return live
}

func stateOf(resource *tree.Node) *spec.LiveResource {
	metadata := resource.Get("metadata")
	live := &spec.LiveResource{
		Deleting: metadata.Get("deletionTimestamp").String() != "", Changed: timeOf(metadata.Get("creationTimestamp")),
	}
	// The controller notes no generation, so only the times of the fields' managers tell of an edit.
	for _, manager := range metadata.Get("managedFields").Children() {
		if at := timeOf(manager.Get("time")); manager.Get("fieldsV1", "f:spec") != nil && at.After(live.Changed) {
			live.Changed = at
		}
	}
	for _, condition := range resource.Get("status", "conditions").Children() {
		reason := condition.Get("reason").String()
		switch {
		case condition.Get("type").String() != "Synced":
		case condition.Get("status").String() == "True":
			live.Synced = cmp.Or(timeOf(resource.Get("status", "lastSyncedTime")), live.Changed)
		case reason != "":
			// A failed migration goes on to quote both entries whole.
			message, _, _ := strings.Cut(condition.Get("message").String(), ": consul=")
			live.Failure = strings.TrimSuffix(fmt.Sprintf("%s: %.300s", reason, message), ": ")
		}
	}
	return live
}

// timeOf gives the zero time for one that is absent.
func timeOf(t *tree.Node) time.Time {
	parsed, _ := time.Parse(time.RFC3339, t.String())
	return parsed
}
