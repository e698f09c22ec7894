package traefik

import "strings"

// Middleware is one instance's definition of a middleware: its options, by their key after its name, in lower case.
type Middleware map[string]string

// Differs reports whether two definitions certainly do. An option that only one has may be set to its default.
func (m Middleware) Differs(other Middleware) bool {
	for option, value := range m {
		if theirs, isSet := other[option]; isSet && !strings.EqualFold(plainValue(value), plainValue(theirs)) {
			return true
		}
		if kind, _, _ := strings.Cut(option, "."); !other.isOfKind(kind) {
			return true
		}
	}
	return false
}

func (m Middleware) isOfKind(kind string) bool {
	for option := range m {
		if option == kind || strings.HasPrefix(option, kind+".") {
			return true
		}
	}
	return false
}

// Middlewares names those that the router uses. One of another provider than the catalog keeps its suffix.
func (r *Router) Middlewares() (names []string) {
	for name := range strings.SplitSeq(r.Options["middlewares"], ",") {
		names = append(names, strings.TrimSuffix(strings.TrimSpace(name), "@consulcatalog"))
	}
	return names
}
