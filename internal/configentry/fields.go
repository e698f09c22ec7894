package configentry

import (
	"strings"

	"consul-auditor/internal/ascii"
	"consul-auditor/internal/tree"
)

// shape says how Consul treats a field of a config entry. A field that is not listed is plain, so those that
// a newer Consul adds are compared too.
type shape uint8

const (
	plain shape = iota
	// block is plain, under a name that has another shape elsewhere.
	block
	// derived is worked out by the server.
	derived
	// orderedList is a list whose order counts.
	orderedList
	// namedList is a list of objects that are told apart by name, and whose order does not count.
	namedList
	// textMap and objectMap have keys of the user's choosing, which keep their spelling and may hold nothing.
	textMap
	objectMap
	// opaque is handed to a proxy as it stands.
	opaque
	duration
	lowerCase
	upperCase
	// zeroCounts and zeroDurationCounts are for a number and a duration for which 0 is not the same as unset.
	zeroCounts
	zeroDurationCounts
)

// shapeOf takes the folded names of a field and of the field that holds it.
func shapeOf(parent, name string) shape {
	switch name {
	case "precedence", "legacyid", "legacymeta", "legacycreatetime", "legacyupdatetime":
		return derived
	case "sources", "overrides", "listeners", "services", "queryparam", "header", "headers", "query":
		if parent == "locations" || parent == "extproc" {
			return plain
		}
		return namedList
	case "routes", "splits", "permissions", "paths", "hashpolicies", "targets", "consumers", "envoyextensions",
		"providers", "verifyclaims", "locations", "members", "parents", "rules", "matches", "certificates", "extproc",
		"methods", "hosts", "hostnames", "datacenters", "remove", "retryon", "retryonstatuscodes", "addresses",
		"ciphersuites", "audiences", "regions":
		return orderedList
	case "meta", "add", "set":
		return textMap
	case "subsets", "failover":
		return objectMap
	case "config", "arguments":
		return opaque
	case "protocol":
		return lowerCase
	case "method":
		return upperCase
	case "enforcingconsecutive5xx", "enforcingconsecutivegatewayfailure", "maxejectionpercent", "consecutive5xx", "consecutivegatewayfailure":
		return zeroCounts
	case "baseejectiontime":
		return zeroDurationCounts
	case "weight":
		if parent == "services" {
			return zeroCounts
		}
	case "maxconnections", "maxpendingrequests", "maxconcurrentrequests":
		if parent == "limits" {
			return zeroCounts
		}
	}
	for _, suffix := range [...]string{"timeout", "interval", "duration", "ttl", "ejectiontime"} {
		if strings.HasSuffix(name, suffix) {
			return duration
		}
	}
	return plain
}

// place names the objects under one field in one kind of entry. The entry itself is under "".
type place struct{ kind, field string }

// ownShapes holds the fields that one kind treats in its own way.
var ownShapes = map[place]shape{
	{RateLimit, "config"}: block, {RateLimit, "readrate"}: zeroCounts, {RateLimit, "writerate"}: zeroCounts,
	{RateLimit, "excludeendpoints"}: orderedList,
}

// serverDefaults holds what Consul fills in where an object leaves it out.
var serverDefaults = map[place]tree.Node{
	{"ingress-gateway", "listeners"}:  {Key: "Protocol", Kind: tree.Text, Text: "tcp"},
	{"service-intentions", "sources"}: {Key: "Type", Kind: tree.Text, Text: "consul"},
	{"service-splitter", "splits"}:    {Key: "Weight", Kind: tree.Number, Text: "0"},
	{"jwt-provider", ""}:              {Key: "ClockSkewSeconds", Kind: tree.Number, Text: "30"},
	{"api-gateway", "certificates"}:   {Key: "Kind", Kind: tree.Text, Text: "inline-certificate"},
	{"tcp-route", "parents"}:          {Key: "Kind", Kind: tree.Text, Text: "api-gateway"},
	{"http-route", "parents"}:         {Key: "Kind", Kind: tree.Text, Text: "api-gateway"},
	{"api-gateway", "extauthz"}:       {Key: "Enabled", Kind: tree.Bool, Text: "false"},
	{"http-route", "extauthz"}:        {Key: "Enabled", Kind: tree.Bool, Text: "false"},
	{"http-route", "matches"}: {Key: "Path", Kind: tree.Object, Items: []*tree.Node{
		{Key: "Match", Kind: tree.Text, Text: "prefix"}, {Key: "Value", Kind: tree.Text, Text: "/"},
	}},
}

// aliases holds the fields that have a second name which is not just another spelling.
var aliases = map[place]string{
	{"exported-services", "peername"}: "Peer",
	{"api-gateway", "tlsminversion"}:  "MinVersion",
	{"api-gateway", "tlsmaxversion"}:  "MaxVersion",
}

// FoldKey gives the form that all spellings of a field's name share.
func FoldKey(key string) string { return strings.ToLower(strings.ReplaceAll(key, "_", "")) }

// FieldName spells a snake_case or camelCase key as Consul's API does.
func FieldName(key string) string {
	isSpeltSo := key != "" && !ascii.IsLower(rune(key[0])) && !strings.Contains(key, "_")
	if key == "" || isSpeltSo {
		return key
	}
	var name strings.Builder
	for word := range strings.SplitSeq(key, "_") {
		capitals := len(word) - len(strings.TrimLeftFunc(word, ascii.IsLower))
		switch word[:capitals] {
		case "acl", "ca", "dns", "http", "id", "ip", "json", "jwks", "jwt", "kb", "kv", "sds", "sni", "tls", "ttl", "uri", "url":
		default:
			capitals = min(capitals, 1)
		}
		name.WriteString(strings.ToUpper(word[:capitals]))
		name.WriteString(word[capitals:])
	}
	return name.String()
}

// JoinPath names a field of the object at a path in a config entry.
func JoinPath(path, key string) string {
	if path == "" {
		return key
	}
	return path + "." + key
}
