package churn

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/audit/rules/mesh"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/group"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/spec"
)

// causesIn gives the fields that a job leaves out of its upstreams and that Consul has filled in, each once.
func causesIn(facts *audit.Facts, want *spec.Service, sidecar *catalog.Instance) (causes []loopCause) {
	if want.Proxy == nil {
		return nil
	}
	var untyped, unpartitioned []*catalog.Upstream
	for declared, u := range match.PairUpstreams(want.Proxy, sidecar.Proxy) {
		// Consul gives every upstream a type, and its Enterprise edition may name the partition.
		if declared.Type.String() == "" && u.Type == "" {
			untyped = append(untyped, u)
		}
		if declared.Partition.String() == "" && u.Partition == sidecar.Partition {
			unpartitioned = append(unpartitioned, u)
		}
	}
	if len(untyped) > 0 {
		causes = append(causes, defaulted(want, "destination_type", catalog.UpstreamService, untyped))
	}
	if len(unpartitioned) > 0 {
		causes = append(causes, defaulted(want, "destination_partition", sidecar.Partition, unpartitioned))
	}
	// Nomad does not compare exposed paths.
	supplied := slices.DeleteFunc(mesh.UndeclaredIn(facts, want, sidecar), func(u mesh.Undeclared) bool { return u.Upstream == nil || u.IsDrift() })
	for _, same := range group.InOrder(supplied, func(u mesh.Undeclared) string { return u.Setting }) {
		causes = append(causes, loopCause{fieldOf(same[0].Setting), func() loopWords { return suppliedSetting(want, same) }})
	}
	return causes
}

func fieldOf(setting string) string { return catalog.FieldUpstreams + "." + setting }

func defaulted(want *spec.Service, setting, value string, upstreams []*catalog.Upstream) loopCause {
	return loopCause{fieldOf(setting), func() loopWords { return omission(want, setting, value, upstreams, "Consul") }}
}

func suppliedSetting(want *spec.Service, same []mesh.Undeclared) loopWords {
	first := same[0]
	var upstreams []*catalog.Upstream
	value := first.Upstream.Settings[first.Setting]
	for _, u := range same {
		upstreams = append(upstreams, u.Upstream)
		if u.Upstream.Settings[u.Setting] != value {
			value = ""
		}
	}
	from := "a config entry"
	if first.From != nil {
		from = first.From.Label()
	}
	cause := omission(want, first.Setting, value, upstreams, from)
	cause.holds = catalog.Text(first.Upstream.Settings[first.Setting])
	return cause
}

// usualValues are those that advice may quote. Any other may be a secret.
var usualValues = []string{"service", "default", "none", "local", "remote", "tcp", "http", "http2", "grpc"}

// omission words the cause and the edit. The value is empty if it differs between the upstreams.
func omission(want *spec.Service, setting, value string, upstreams []*catalog.Upstream, filledInBy string) loopWords {
	names := make([]string, len(upstreams))
	for at, u := range upstreams {
		names[at] = u.Name
	}
	which := "the upstream " + phrase.Names(names)
	if len(names) > 1 {
		which = "the upstreams " + phrase.Names(names)
	}
	cause := loopWords{
		period: everySync, holds: catalog.Text(value),
		source: want.SourceOf(catalog.UpstreamField(names[0], setting)),
		why:    "the job leaves " + setting + " out of " + which + ", and " + filledInBy + " fills it in",
	}
	isBlock := strings.HasPrefix(value, "{")
	_, err := strconv.Atoi(value)
	isDuration := err == nil && strings.HasSuffix(setting, "_ms")
	switch block, key, isInBlock := strings.Cut(setting, "."); {
	case isBlock:
		cause.advice = "Repeating it in the job does not stop this, as Consul holds it in another form. Move it from " + filledInBy +
			" into the config block of " + which + ", and run the job."
	case isDuration && isInBlock:
		cause.advice = fmt.Sprintf("Add %s { %s = %s } to %s, and run the job.", block, key, value, which)
	case !slices.Contains(usualValues, value):
		cause.advice = "Set " + setting + " in " + which + " to the value that Consul holds, and run the job."
	case isInBlock:
		cause.advice = fmt.Sprintf("Add %s { %s = %q } to %s, and run the job.", block, key, value, which)
	default:
		cause.advice = fmt.Sprintf("Add %s = %q to %s, and run the job.", setting, value, which)
	}
	return cause
}
