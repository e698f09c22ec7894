package traefik

import (
	"fmt"
	"slices"
	"strings"

	"consul-auditor/internal/yamlfile"
)

var protocols = []string{"http", "tcp", "udp"}

// words holds, for the start of a key, the words that may follow in Traefik 2 or 3. A * stands for a protocol or a name.
// What follows any other start is not judged.
var words = map[string][]string{
	"":  {"enable", "http", "tcp", "udp", "tls", "consulcatalog"},
	"*": {"routers", "services", "middlewares", "serverstransports"},
	"*.routers.*": {
		"rule", "entrypoints", "middlewares", "service", "priority", "tls", "rulesyntax", "observability", "parentrefs",
	},
	"*.routers.*.tls": {"certresolver", "options", "domains", "passthrough"},
	"*.services.*":    {"loadbalancer", "weighted", "mirroring", "failover", "highestrandomweight", "middlewares"},
	"*.services.*.loadbalancer": {
		"server", "sticky", "healthcheck", "passivehealthcheck", "passhostheader", "responseforwarding", "serverstransport",
		"strategy", "terminationdelay", "proxyprotocol",
	},
	"*.services.*.loadbalancer.server": {"port", "scheme", "url", "weight", "preservepath", "tls"},
}

// decoded are the starts of the keys that Traefik decodes. It skips an instance for a wrong one, and ignores all others.
var decoded = []string{"http", "tcp", "udp", "enable"}

// correct gives a key in lower case, with its first slip mended. isKnown is false if Traefik decodes a word that is like none.
func correct(written []string) (path []string, slip *Slip, isKnown bool) {
	isDecoded := slices.ContainsFunc(decoded, func(start string) bool { return strings.HasPrefix(strings.ToLower(written[0]), start) })
	var shape []string
	for at, word := range written {
		word, _, _ = strings.Cut(strings.ToLower(word), "[")
		choices := words[strings.Join(shape, ".")]
		if len(choices) > 0 && !slices.Contains(choices, word) {
			meant := meantBy(word, choices, shape)
			if meant == "" || slip != nil {
				return append(path, lowered(written[at:])...), slip, !isDecoded
			}
			slip = &Slip{Fault: fmt.Sprintf("a tag has %q where Traefik wants %q", written[at], meant), IsFatal: isDecoded}
			word = meant
		}
		path = append(path, word)
		isProtocol, isName := at == 0 && slices.Contains(protocols, word), at == 2
		if isProtocol || isName {
			word = "*"
		}
		shape = append(shape, word)
	}
	return path, slip, true
}

// meantBy gives the word that an unknown one is a near miss of, or "".
func meantBy(word string, choices, shape []string) string {
	if len(shape) == 3 && shape[1] == "services" && slices.Contains(words["*.routers.*"], word) {
		return "routers.NAME." + word
	}
	nearest, edits := yamlfile.Nearest(word, choices)
	mostEdits := 2
	if len(nearest) < 5 {
		mostEdits = 1
	}
	if edits > mostEdits {
		return ""
	}
	return nearest
}

func lowered(written []string) []string {
	return strings.Split(strings.ToLower(strings.Join(written, ".")), ".")
}
