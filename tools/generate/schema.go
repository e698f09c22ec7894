package main

import (
	"encoding/json"
	"reflect"
	"strings"
	"time"

	"github.com/invopop/jsonschema"

	"consul-auditor/internal/audit/rules"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/report"
)

const durationPattern = `^(0|[0-9]{1,5}d|(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$`

var severities = []string{finding.Error.String(), finding.Warning.String(), finding.Info.String()}

// schemaOf describes a file type by its yaml tags and comments. tighten adds what the types do not say.
func schemaOf[File any](title string, tighten func(*jsonschema.Schema)) ([]byte, error) {
	reflector := jsonschema.Reflector{
		FieldNameTag: "yaml", RequiredFromJSONSchemaTags: true, Anonymous: true, ExpandedStruct: true, Mapper: scalar,
	}
	for _, dir := range []string{"internal/config", "internal/spec"} {
		if err := reflector.AddGoComments("consul-auditor", dir, jsonschema.WithFullComment()); err != nil {
			return nil, err
		}
	}
	for name, comment := range reflector.CommentMap {
		reflector.CommentMap[name] = strings.ReplaceAll(comment, "\n", " ")
	}
	schema := reflector.ReflectFromType(reflect.TypeFor[File]())
	schema.Title = title
	tighten(schema)
	loosen(schema)
	text, err := json.MarshalIndent(schema, "", "  ")
	return append(text, '\n'), err
}

func scalar(t reflect.Type) *jsonschema.Schema {
	switch t {
	case reflect.TypeFor[time.Duration]():
		// A bare 0 is a number to YAML.
		return &jsonschema.Schema{AnyOf: []*jsonschema.Schema{{Type: "string", Pattern: durationPattern}, {Const: json.Number("0")}}}
	case reflect.TypeFor[finding.Severity]():
		return &jsonschema.Schema{Enum: enum(severities...)}
	case reflect.TypeFor[int]():
		return &jsonschema.Schema{Type: "integer", Minimum: "0"}
	}
	return nil
}

func enum(words ...string) (values []any) {
	for _, word := range words {
		values = append(values, word)
	}
	return values
}

func tightenConfig(s *jsonschema.Schema) {
	s.Properties.Value("format").Enum = enum(
		string(report.Table), string(report.JSON), string(report.HTML), string(report.Markdown), string(report.SARIF))
	s.Properties.Value("fail_on").Enum = append(enum(severities...), "never")
	ids := &jsonschema.Schema{}
	for _, rule := range rules.All {
		ids.Enum = append(ids.Enum, rule.ID)
	}
	s.Properties.Value("rules").PropertyNames = ids
	s.Definitions["SpecPath"].Required = []string{"path"}
	allowShorthand(s.Definitions["SpecPath"], "path")
	allowShorthand(s.Definitions["Rule"], "severity")
}

func tightenSpec(s *jsonschema.Schema) {
	for _, name := range []string{"Service", "Sidecar"} {
		s.Definitions[name].Properties.Value("port").Maximum = "65535"
	}
	allowShorthand(s.Definitions["Count"], "min")
}

// allowShorthand lets the value of one key stand for the whole mapping.
func allowShorthand(s *jsonschema.Schema, key string) {
	long, short := *s, *s.Properties.Value(key)
	long.Description = ""
	*s = jsonschema.Schema{Description: s.Description, AnyOf: []*jsonschema.Schema{&short, &long}}
}

// loosen accepts what the decoder does: any scalar as free text, and nothing as an empty list or mapping.
func loosen(s *jsonschema.Schema) {
	if s == nil {
		return
	}
	var also []string
	switch {
	case s.Type == "array" || s.Type == "object" && s.Required == nil:
		also = []string{"null"}
	case s.Type == "string" && s.Enum == nil && s.Pattern == "":
		also = []string{"number", "boolean", "null"}
	}
	if also != nil {
		s.Type, s.Extras = "", map[string]any{"type": append([]string{s.Type}, also...)}
	}
	for _, inner := range append([]*jsonschema.Schema{s.Items, s.AdditionalProperties}, s.AnyOf...) {
		loosen(inner)
	}
	for _, inner := range s.Definitions {
		loosen(inner)
	}
	for pair := s.Properties.Oldest(); pair != nil; pair = pair.Next() {
		loosen(pair.Value)
	}
}
