package configentry

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/tree"
)

// Validate gives a reason for which every supported Consul would refuse the entry, if it knows of one.
// The message quotes names only, since other values may be secret.
func Validate(e *catalog.Entry) error {
	if fixed := KindNamed(e.Kind).FixedName; e.Kind == "proxy-defaults" && e.Name != fixed {
		return fmt.Errorf("the name of %s must be %q", e.Kind, fixed)
	}
	validate := map[string]func(*catalog.Entry, *tree.Node) error{
		Splitter: validateSplitter, Resolver: validateResolver, Router: validateRouter, Intentions: validateIntentions,
	}[e.Kind]
	if validate == nil {
		return nil
	}
	return validate(e, bodyOf(e))
}

// bodyOf cannot fail, as New wrote the body. An entry without one reads as empty.
func bodyOf(e *catalog.Entry) *tree.Node {
	body, _ := tree.ParseJSON(e.Body)
	return body
}

func validateSplitter(_ *catalog.Entry, body *tree.Node) error {
	const whole = 100 * 100
	hundredths := 0.0
	for at, split := range body.Get("Splits").Children() {
		weight, err := strconv.ParseFloat(split.Get("Weight").String(), 64)
		if err != nil {
			return fmt.Errorf("the weight of Splits[%d] is not a number", at)
		}
		hundredths += math.Round(weight * 100)
	}
	if hundredths != whole {
		return fmt.Errorf("the weights of the splits add up to %v, and must add up to 100", hundredths/100)
	}
	return nil
}

func validateResolver(e *catalog.Entry, body *tree.Node) error {
	if body.Get("Redirect") != nil && body.Get("Failover") != nil {
		return errors.New("a resolver cannot have both Redirect and Failover")
	}
	resolver := ReadRouting(e)
	own := []Reference{{Field: "DefaultSubset", Subset: resolver.DefaultSubset}}
	for _, failover := range body.Get("Failover").Children() {
		if failover.Key != Wildcard {
			own = append(own, Reference{Field: "Failover", Subset: failover.Key})
		}
	}
	for _, target := range resolver.subsetTargets() {
		if target.Service == e.Name && target.Namespace == "" {
			own = append(own, target)
		}
	}
	for _, target := range own {
		if target.Subset != "" && !resolver.defines(target.Subset) {
			return fmt.Errorf("%s names the subset %q, which Subsets does not define", target.Field, target.Subset)
		}
	}
	return nil
}

func validateRouter(_ *catalog.Entry, body *tree.Node) error {
	for at, route := range body.Get("Routes").Children() {
		match := route.Get("Match", "HTTP")
		path := cmp.Or(match.Get("PathExact"), match.Get("PathPrefix"))
		switch {
		case countKeys(match, "PathExact", "PathPrefix", "PathRegex") > 1:
			return fmt.Errorf("the match of Routes[%d] may have only one of PathExact, PathPrefix and PathRegex", at)
		case path != nil && !strings.HasPrefix(path.Text, "/"):
			return fmt.Errorf("the %s of Routes[%d] must start with a slash", path.Key, at)
		case path == nil && route.Get("Destination", "PrefixRewrite") != nil:
			return fmt.Errorf("the PrefixRewrite of Routes[%d] needs a PathExact or PathPrefix", at)
		}
	}
	return nil
}

func validateIntentions(_ *catalog.Entry, body *tree.Node) error {
	sources := body.Get("Sources").Children()
	if len(sources) == 0 {
		return errors.New("intentions need at least one source")
	}
	for at, source := range sources {
		name, action := itemName(source), source.Get("Action")
		switch {
		case source.Get("Name") == nil:
			return errors.New("a source has no name")
		case at > 0 && name == itemName(sources[at-1]):
			return fmt.Errorf("the source %q is given twice", name)
		case countKeys(source, "Action", "Permissions") != 1:
			return fmt.Errorf("the source %q needs either Action or Permissions", name)
		case action != nil && action.Text != "allow" && action.Text != "deny":
			return fmt.Errorf("the Action of the source %q must be allow or deny", name)
		}
	}
	return nil
}

func countKeys(object *tree.Node, keys ...string) int {
	count := 0
	for _, key := range keys {
		if object.Get(key) != nil {
			count++
		}
	}
	return count
}
