// Package consulfile reads Consul's own files: agent service definitions and config entries, in HCL 1 or JSON.
package consulfile

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"sync"

	"consul-auditor/internal/configentry"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/document"
	"consul-auditor/internal/spec/filekind"
	"consul-auditor/internal/tree"
)

// agentKeys are top-level keys that tell a Consul agent's configuration from other programs'.
var agentKeys = []string{
	"node_name", "retry_join", "bootstrap_expect", "client_addr", "ui_config", "primary_datacenter", "auto_config",
	"auto_encrypt", "config_entries", "enable_central_service_config", "enable_local_script_checks", "enable_script_checks",
}

// commonKeys may stand beside a service in an agent's configuration, but other programs have them too.
var commonKeys = []string{
	"check", "checks", "datacenter", "data_dir", "server", "bind_addr", "advertise_addr", "addresses", "ports", "log_level", "acl", "connect",
	"encrypt", "tls", "telemetry", "ui", "node_meta", "partition", "domain", "dns_config", "recursors", "watches", "start_join",
	"leave_on_terminate", "enable_syslog", "disable_update_check", "limits", "performance",
}

// foreignKeys are top-level keys of other files that have a "service": Consul-Terraform-Sync's configuration,
// a node's health, a Compose file, a manifest, a package.json.
var foreignKeys = []string{"task", "driver", "node", "version", "apiVersion", "image", "provider"}

// Read is a spec.Reader.
func Read(f *spec.File) (*spec.Set, error) {
	if !mayBeOurs(f.Text) {
		return nil, spec.ErrOtherKind
	}
	doc, ours, err := parse(f)
	if !ours {
		return nil, spec.ErrOtherKind
	}
	parts := findParts(doc)
	switch {
	case filekind.NamedAsTemplate(f), err != nil && filekind.FailsAsTemplate(f),
		err == nil && slices.ContainsFunc(slices.Concat(parts.services, parts.entries, parts.payloads), filekind.Unrendered):
		return readTemplate(f)
	case err != nil:
		return nil, document.Fault(f, err)
	case len(parts.payloads) > 0:
		return readPayloads(f, parts.payloads)
	case isAgentPayload(doc):
		return nil, f.Uncompared("a request to an agent's service API", `write it as a definition, under "service"`)
	}

	return readParts(f, doc, parts)
}

func readParts(f *spec.File, doc *tree.Node, parts parts) (*spec.Set, error) {
	r := reader{document.NewBuilder(f, spec.ConsulFile)}
	r.block(doc.Get("service"))
	for _, def := range parts.services {
		r.service(def, doc)
	}
	for _, entry := range parts.entries {
		if kind := entry.Get("kind"); kind == nil || r.ReadsKind(kind, r.Text(kind)) {
			e := r.AddValidEntry(entry)
			// Consul's CLI takes one entry, and is strict about the spelling of its kind.
			isSpeltRight := kind.Text == e.Kind && slices.Contains([]string{"Kind", "kind"}, kind.Key)
			e.Writable = entry == doc && isSpeltRight && len(e.IgnoreKeys) == 0
		}
	}
	return r.Result("a Consul agent configuration that defines no service")
}

type reader struct{ *document.Builder }

// mayBeOurs spares most files the parser.
func mayBeOurs(text []byte) bool {
	text = bytes.ToLower(filekind.Head(text))
	holds := func(word string) bool { return bytes.Contains(text, []byte(word)) }
	return slices.ContainsFunc([]string{"service", "kind", `"node"`, `"name"`}, holds) || slices.ContainsFunc(agentKeys, holds)
}

// opening and jsonOpening find how one of Consul's files declares itself: in HCL, at the left margin.
var opening = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?im)^"?(?:(?:services?|config_entries)"?\s*(?:=\s*)?[{\[]|kind"?\s*=\s*"(?:` + strings.Join(configentry.KindNames(), "|") + `)")`)
})

var jsonOpening = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)["']services?["']\s*:[\s\[]*\{\s*["']?(?:name|id|service)\b` +
		`|["']config_entries["']\s*:|["']kind["']\s*:\s*["'](?:` + strings.Join(configentry.KindNames(), "|") + `)["']`)
})

// parse reports whether the file is one of Consul's, even if it is broken.
func parse(f *spec.File) (doc *tree.Node, ours bool, err error) {
	if document.LooksLikeJSON(f.Text) || filekind.Of(f.Path) == filekind.JSON {
		doc, err = tree.ParseJSON(f.Text)
	} else {
		doc, err = parseHCL(f.Text)
	}
	if ours = isOurs(doc); ours || err == nil || isForeign(doc) {
		return doc, ours, err
	}
	// The fault came before anything that tells the file's kind. Scripts and manuals quote definitions, and are none.
	kind, head := filekind.Of(f.Path), filekind.Head(f.Text)
	mayBeSpec := f.Named || kind == filekind.HCL || kind == filekind.JSON || kind == filekind.Template
	if !mayBeSpec {
		return doc, false, err
	}
	opensAsJSON := kind != filekind.HCL && jsonOpening().Match(head)
	return doc, opensAsJSON || opening().Match(head), err
}

type parts struct{ services, entries, payloads []*tree.Node }

func findParts(doc *tree.Node) parts {
	if docs := document.Blocks(doc); len(docs) > 0 && isEntry(docs[0]) {
		return parts{entries: docs}
	}
	if docs := document.Blocks(doc); len(docs) > 0 && isPayload(docs[0]) {
		return parts{payloads: docs}
	}
	var bootstrap []*tree.Node
	for _, section := range document.Blocks(doc.Get("config_entries")) {
		bootstrap = append(bootstrap, document.Blocks(section.Get("bootstrap"))...)
	}
	// In this order, as an agent loads them.
	return parts{services: slices.Concat(document.Blocks(doc.Get("services")), document.Blocks(doc.Get("service"))), entries: bootstrap}
}

func isForeign(doc *tree.Node) bool {
	return slices.ContainsFunc(foreignKeys, func(key string) bool { return doc.Get(key) != nil })
}

func isOurs(doc *tree.Node) bool {
	has := func(key string) bool { return doc.Get(key) != nil }
	parts := findParts(doc)
	switch {
	case len(parts.entries) > 0 || len(parts.payloads) > 0 || isAgentPayload(doc) || slices.ContainsFunc(agentKeys, has):
		return true
	case isForeign(doc):
		return false
	}
	otherKey := func(field *tree.Node) bool { return !strings.HasPrefix(strings.ToLower(field.Key), "service") }
	if !slices.ContainsFunc(parts.services, isDefinition) {
		return false
	}
	return !slices.ContainsFunc(doc.Items, otherKey) || slices.ContainsFunc(commonKeys, has)
}

// isDefinition reports whether an object is more like a service definition than like any other "service".
func isDefinition(def *tree.Node) bool {
	balance := 0
	for _, field := range def.Children() {
		if indexOfKey(serviceKeys, field.Key) >= 0 {
			balance++
		} else {
			balance--
		}
	}
	if def.Get("name").IsScalar() {
		return balance >= 0
	}
	return balance > 0 && balance == len(def.Items) && def.Get("name") == nil
}

// isEntry also takes a kind that is misspelt or newer, so that it is reported. A registration has a kind too, and a port.
func isEntry(doc *tree.Node) bool {
	field := doc.Get("kind")
	kind := strings.ToLower(field.String())
	if kind == "" || doc.Get("apiVersion") != nil || doc.Get("port") != nil {
		return false
	}
	_, isSlip := configentry.Nearest(kind, configentry.KindNames())
	// Few other programs spell both the keys and the kind as Consul does.
	spelledAlike := strings.Contains(kind, "-") && field.Key == "Kind" && doc.Get("name") != nil
	isMisspelt := isSlip && strings.Contains(kind, "-")
	mayBeNewer := strings.HasPrefix(kind, "service-") || strings.HasPrefix(kind, "proxy-")
	return configentry.IsKindOfConsul(kind) || spelledAlike || isMisspelt || mayBeNewer
}
