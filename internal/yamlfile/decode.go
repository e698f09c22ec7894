package yamlfile

import (
	"encoding"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"consul-auditor/internal/timetext"

	"go.yaml.in/yaml/v3"
)

// maxKeys bounds one mapping, since the library holds each key against every other.
const maxKeys = 1000

// Decode fills a struct by its yaml tags. Unknown keys are errors, and text is kept as it was typed:
// 1.10, no and null are those letters.
func Decode[T any](root *yaml.Node, into *T) *Error {
	c := checker{seen: map[visit]bool{}, fields: map[reflect.Type]map[string]reflect.Type{}}
	if err := c.check(root, reflect.TypeFor[T](), "the file"); err != nil {
		return err
	}
	if err := root.Decode(into); err != nil {
		return located(err, root.Line)
	}
	return nil
}

type visit struct {
	node *yaml.Node
	as   reflect.Type
}

// checker holds nodes against the type that they will be decoded into, and retags scalars to suit it.
type checker struct {
	// seen keeps aliases from being followed more than once.
	seen   map[visit]bool
	fields map[reflect.Type]map[string]reflect.Type
}

func (c *checker) check(n *yaml.Node, t reflect.Type, name string) *Error {
	if n = Resolve(n); n.Anchor != "" {
		if c.seen[visit{n, t}] {
			return nil
		}
		c.seen[visit{n, t}] = true
	}
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	_, hasShorthand := reflect.Zero(reflect.PointerTo(t)).Interface().(yaml.Unmarshaler)
	switch t.Kind() {
	case reflect.Slice:
		if !shape(n, yaml.SequenceNode) {
			return Errorf(n, "%s must be a list, as in [a, b]", name)
		}
		for _, item := range n.Content {
			if isNull(item) && item.Value == "" {
				return Errorf(item, "%s has an empty item", name)
			}
			if err := c.check(item, t.Elem(), "an item of "+name); err != nil {
				return err
			}
		}
		return nil
	case reflect.Struct, reflect.Map:
		if shape(n, yaml.MappingNode) {
			return c.checkPairs(n, t, name)
		}
		if !hasShorthand || n.Kind != yaml.ScalarNode {
			return Errorf(n, "%s must hold keys and values, as in {key: value}", name)
		}
		return nil
	default:
		return checkScalar(n, t, name)
	}
}

// shape takes null for an empty list or mapping.
func shape(n *yaml.Node, kind yaml.Kind) bool {
	if isNull(n) {
		n.Kind, n.Tag, n.Value = kind, "", ""
	}
	return n.Kind == kind
}

func (c *checker) checkPairs(n *yaml.Node, t reflect.Type, name string) *Error {
	if len(n.Content) > 2*maxKeys {
		return Errorf(n, "%s has more than %d keys", name, maxKeys)
	}
	for key, value := range Pairs(n) {
		var err *Error
		switch {
		case key.ShortTag() == "!!merge":
			merged := []*yaml.Node{value}
			if value.Kind == yaml.SequenceNode {
				merged = value.Content
			}
			for _, other := range merged {
				if err = c.check(other, t, name); err != nil {
					break
				}
			}
		case t.Kind() == reflect.Map:
			if err = checkScalar(Resolve(key), t.Key(), "a key of "+name); err == nil {
				err = c.check(value, t.Elem(), key.Value)
			}
		case c.fieldsOf(t)[key.Value] == nil:
			nearest, _ := Nearest(key.Value, slices.Sorted(maps.Keys(c.fieldsOf(t))))
			err = Errorf(key, "unknown key %q; the nearest is %q", key.Value, nearest)
		default:
			err = c.check(value, c.fieldsOf(t)[key.Value], key.Value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *checker) fieldsOf(t reflect.Type) map[string]reflect.Type {
	if c.fields[t] == nil {
		c.fields[t] = map[string]reflect.Type{}
		for _, field := range reflect.VisibleFields(t) {
			if key, _, _ := strings.Cut(field.Tag.Get("yaml"), ","); key != "" && key != "-" {
				c.fields[t][key] = field.Type
			}
		}
	}
	return c.fields[t]
}

func checkScalar(n *yaml.Node, t reflect.Type, name string) *Error {
	if n.Kind != yaml.ScalarNode {
		return Errorf(n, "%s must be one value; quote it if it holds a colon, braces or brackets", name)
	}
	if t.Kind() == reflect.String {
		n.Tag = "!!str"
		return nil
	}
	if isNull(n) {
		return nil
	}
	switch target := reflect.New(t).Interface().(type) {
	case *time.Duration:
		d, err := timetext.ParseDuration(n.Value)
		if err != nil {
			return Errorf(n, "%s: %v", name, err)
		}
		n.Tag, n.Value = "!!str", d.String()
	case encoding.TextUnmarshaler:
		if err := target.UnmarshalText([]byte(n.Value)); err != nil {
			return Errorf(n, "%s: %v", name, err)
		}
	case *int:
		number, err := WholeNumber(n, name)
		n.Tag, n.Style, n.Value = "!!int", 0, strconv.Itoa(number)
		return err
	default:
		if n.Tag, n.Style = "", 0; n.Decode(target) != nil {
			return Errorf(n, "%s must be true or false", name)
		}
	}
	return nil
}

// WholeNumber reads a decimal number that is not negative. YAML itself would take 010 for 8.
func WholeNumber(n *yaml.Node, name string) (int, *Error) {
	number, err := strconv.ParseUint(n.Value, 10, 31)
	if err != nil {
		return 0, Errorf(n, "%s must be a whole number, 0 or more", name)
	}
	return int(number), nil
}
