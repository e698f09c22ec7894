package consulfile

import (
	"slices"

	"consul-auditor/internal/configentry"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/document"
	"consul-auditor/internal/tree"
)

// payloadKeys are the keys of a request to /v1/catalog/register.
var payloadKeys = []string{
	"id", "node", "address", "tagged_addresses", "node_meta", "datacenter", "service", "check", "checks",
	"skip_node_update", "partition", "namespace", "locality", "write_request", "token",
}

// isPayload tells a request to /v1/catalog/register from the answers of Consul's API and from a request to deregister.
func isPayload(doc *tree.Node) bool {
	if !doc.Get("node").Is(tree.Text) {
		return false
	}
	registersOnlyANode := doc.Get("address").Is(tree.Text) && hasOnly(doc, payloadKeys)
	return doc.Get("service", "service").Is(tree.Text) || registersOnlyANode
}

// isAgentPayload tells a request to /v1/agent/service/register, which has little to set it apart from other JSON.
func isAgentPayload(doc *tree.Node) bool {
	name := doc.Get("name")
	return name.Is(tree.Text) && hasOnly(doc, serviceKeys) && doc.Get("port").Is(tree.Number) &&
		(name.Key == "Name" || doc.Get("check") != nil || doc.Get("checks") != nil || doc.Get("tags") != nil)
}

func hasOnly(object *tree.Node, keys []string) bool {
	return !slices.ContainsFunc(object.Items, func(field *tree.Node) bool { return indexOfKey(keys, field.Key) < 0 })
}

// indexOfKey finds a key in any spelling.
func indexOfKey(keys []string, key string) int {
	key = configentry.FoldKey(key)
	return slices.IndexFunc(keys, func(valid string) bool { return configentry.FoldKey(valid) == key })
}

func readPayloads(f *spec.File, payloads []*tree.Node) (*spec.Set, error) {
	b := document.NewBuilder(f, spec.Payload)
	for _, payload := range payloads {
		if b.Text(payload.Get("node")) == "" {
			b.Failf(payload, "the registration has no Node")
		}
		service := payload.Get("service")
		if len(b.Fields(service)) > 0 {
			service.Items = append(service.Items, service.Get("service").Named("name"))
		}
		b.AddRegistration(payload, service)
	}
	return b.Result("a registration of nothing")
}
