package traefik

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Prefix starts each tag that Traefik reads, unless it is told otherwise.
const Prefix = "traefik."

// Labels is what one instance's tags ask for.
type Labels struct {
	// Enabled and Disabled are both false if the tags leave it to Traefik's exposedByDefault.
	Enabled, Disabled bool
	// OverMesh is true if Traefik is to dial the sidecar.
	OverMesh    bool
	Routers     map[RouterName]*Router
	Middlewares map[RouterName]Middleware
	// Slips are the keys that are near misses of real ones, and the values of the wrong type.
	Slips []Slip
	// Unsure is true if a key is not known. A newer Traefik may take it, and any other skips the instance.
	Unsure bool
	// Legacy lists the tags of Traefik 1, which later ones ignore.
	Legacy []string
	// services holds the services that the tags define, by protocol, and ported those with a port or URL of their own.
	services map[string][]string
	ported   map[RouterName]bool
}

// Router is one instance's definition of a router.
type Router struct {
	Tags []string
	// Options are by their key after the router's name, in lower case.
	Options map[string]string
	// ignored holds the options whose tags Traefik passes over.
	ignored map[string]*Slip
}

// Slip is a tag that Traefik does not take.
type Slip struct {
	Tag string
	// Fault says what is wrong with it, without its value.
	Fault string
	// IsFatal is true if Traefik then skips the whole instance. Otherwise it ignores the tag.
	IsFatal bool
}

// Read takes the tags as Traefik does: it ignores the case of keys, and the last of two counts.
func Read(tags []string) *Labels {
	l := &Labels{
		Routers: map[RouterName]*Router{}, Middlewares: map[RouterName]Middleware{},
		services: map[string][]string{}, ported: map[RouterName]bool{},
	}
	for _, tag := range tags {
		key, value, hasValue := strings.Cut(tag, "=")
		if rest, isOurs := strings.CutPrefix(key, Prefix); isOurs && hasValue {
			l.add(tag, strings.Split(rest, "."), value)
		}
	}
	return l
}

func (l *Labels) add(tag string, written []string, value string) {
	path, slip, isKnown := correct(written)
	if slip == nil {
		slip = slipInValue(path, value)
	}
	if slip != nil {
		slip.Tag = tag
		l.Slips = append(l.Slips, *slip)
	}
	isTrue, _ := strconv.ParseBool(value)
	switch key := strings.Join(path, "."); {
	case key == "enable" && slip == nil:
		l.Enabled, l.Disabled = isTrue, !isTrue
	case key == "consulcatalog.connect":
		l.OverMesh = isTrue
	case strings.HasPrefix(key, "frontend"):
		l.Legacy = append(l.Legacy, tag)
	case !slices.Contains(protocols, path[0]):
	case len(path) > 3 && path[1] == "routers":
		l.addRouterOption(RouterName{path[0], written[2]}, tag, strings.Join(path[3:], "."), value, slip)
	case len(path) > 3 && path[1] == "services":
		l.addServiceOption(RouterName{path[0], written[2]}, strings.Join(path[3:], "."), slip != nil)
	case len(path) > 3 && path[1] == "middlewares" && slip == nil:
		l.addMiddlewareOption(RouterName{path[0], written[2]}, strings.Join(path[3:], "."), value)
	}
	l.Unsure = l.Unsure || !isKnown
}

func (l *Labels) addRouterOption(name RouterName, tag, option, value string, slip *Slip) {
	router := l.Routers[name]
	if router == nil {
		router = &Router{Options: map[string]string{}, ignored: map[string]*Slip{}}
		l.Routers[name] = router
	}
	router.Tags = append(router.Tags, tag)
	if slip != nil && !slip.IsFatal {
		router.ignored[option] = slip
	} else {
		router.Options[option] = value
	}
}

// Ignored gives the slip for which Traefik passes over the router's rule, or over all of it, or nil.
func (r *Router) Ignored() *Slip {
	switch {
	case len(r.ignored) == 0, r.Options["rule"] != "":
		return nil
	case r.ignored["rule"] != nil, len(r.Options) > 0:
		return r.ignored["rule"]
	}
	return r.ignored[slices.Min(slices.Collect(maps.Keys(r.ignored)))]
}

func (l *Labels) addMiddlewareOption(name RouterName, option, value string) {
	if l.Middlewares[name] == nil {
		l.Middlewares[name] = Middleware{}
	}
	l.Middlewares[name][option] = value
}

func (l *Labels) addServiceOption(service RouterName, option string, isSlip bool) {
	if isSlip {
		return
	}
	if !slices.Contains(l.services[service.Protocol], service.Name) {
		l.services[service.Protocol] = append(l.services[service.Protocol], service.Name)
	}
	l.ported[service] = l.ported[service] || option == "loadbalancer.server.port" || option == "loadbalancer.server.url"
}

// Fatal gives a slip for which Traefik skips the instance, or nil.
func (l *Labels) Fatal() *Slip {
	if at := slices.IndexFunc(l.Slips, func(s Slip) bool { return s.IsFatal }); at >= 0 {
		return &l.Slips[at]
	}
	return nil
}

// DefinesOnlyHTTP is false if the tags define a TCP or UDP service. Traefik then makes up no router.
func (l *Labels) DefinesOnlyHTTP() bool { return len(l.services["tcp"])+len(l.services["udp"]) == 0 }

// DefaultName is what Traefik calls the router and the service that it makes up for a Consul service.
func DefaultName(service string) string {
	isSeparator := func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsNumber(r) }
	return strings.Join(strings.FieldsFunc(service, isSeparator), "-")
}

// ServiceOf gives the Traefik service that a router leads to. It is empty if the tags define several, and the router names none.
func (l *Labels) ServiceOf(name RouterName, consulService string) string {
	defined := l.services[name.Protocol]
	switch {
	case l.Routers[name] != nil && l.Routers[name].Options["service"] != "":
		return l.Routers[name].Options["service"]
	case len(defined) == 0:
		return DefaultName(consulService)
	case len(defined) == 1:
		return defined[0]
	}
	return ""
}

// UsesOwnPort reports whether a router sends its traffic to the port with which the instance is registered.
func (l *Labels) UsesOwnPort(name RouterName, consulService string) bool {
	service, own := l.ServiceOf(name, consulService), l.services[name.Protocol]
	if len(own) == 0 {
		own = []string{DefaultName(consulService)}
	}
	return slices.Contains(own, service) && !l.ported[RouterName{name.Protocol, service}] && !l.OverMesh
}

// Differs names an option in which two definitions of a router certainly differ, or is "".
func (r *Router) Differs(other *Router) string {
	// Without a rule of its own it has Traefik's default one, which may be the same.
	if mine, theirs := r.Options["rule"], other.Options["rule"]; mine != "" && theirs != "" && mine != theirs {
		return "rule"
	}
	for _, option := range []string{"entrypoints", "middlewares", "priority", "tls.certresolver", "tls.options"} {
		if plainValue(r.Options[option]) != plainValue(other.Options[option]) {
			return option
		}
	}
	if r.usesTLS() != other.usesTLS() {
		return "tls"
	}
	return ""
}

// plainValue makes the spellings of one list or number alike.
func plainValue(value string) string {
	return strings.TrimLeft(strings.ReplaceAll(value, " ", ""), "0")
}

func (r *Router) usesTLS() bool {
	for option, value := range r.Options {
		turnsItOn := option == "tls" && !strings.EqualFold(value, "false")
		if turnsItOn || strings.HasPrefix(option, "tls.") {
			return true
		}
	}
	return false
}
