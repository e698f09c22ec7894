package jobspec

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	hcljson "github.com/hashicorp/hcl/v2/json"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"

	"consul-auditor/internal/secret"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/textfile"
)

// symbol is a variable or a local, worked out when it is first used.
type symbol struct {
	isLocal, sensitive bool
	// expr is a local's value or a variable's default. It and typeExpr may be nil.
	expr, typeExpr hclsyntax.Expression
	at             hcl.Range

	started bool
	value   *cty.Value
	fault   *fault
}

func expression(body *hclsyntax.Body, name string) hclsyntax.Expression {
	if attribute := body.Attributes[name]; attribute != nil {
		return attribute.Expr
	}
	return nil
}

// declare takes in a file's variables and locals, and notes the secret ones, used or not.
func (e *evaluator) declare(body *hclsyntax.Body) error {
	e.symbols = map[string]*symbol{}
	for _, block := range body.Blocks {
		switch prefix := map[string]string{"variables": "var.", "locals": "local."}[block.Type]; {
		case prefix != "":
			for name, attribute := range block.Body.Attributes {
				e.symbols[prefix+name] = &symbol{isLocal: prefix == "local.", expr: attribute.Expr, at: attribute.SrcRange}
			}
		case block.Type == "variable" && len(block.Labels) == 1:
			v := &symbol{expr: expression(block.Body, "default"), typeExpr: expression(block.Body, "type"), at: block.TypeRange}
			if flag := expression(block.Body, "sensitive"); flag != nil {
				_ = e.catch(func() { v.sensitive, _ = e.boolean(flag, nil) })
			}
			e.symbols["var."+block.Labels[0]] = v
		}
	}
	for _, path := range e.file.VarFiles {
		values, err := readVarFile(path)
		if err != nil {
			return err
		}
		e.given = append(e.given, values)
	}
	var secrets []string
	for name, s := range e.symbols {
		_, short, _ := strings.Cut(name, ".")
		s.sensitive = s.sensitive || e.file.IsSensitiveVar(short)
		if s.sensitive && !s.isLocal {
			secrets = append(secrets, name)
		}
	}
	slices.Sort(secrets)
	for _, name := range secrets {
		_ = e.catch(func() { e.resolve(name, e.symbols[name].at) })
	}
	return nil
}

func (e *evaluator) resolve(name string, at hcl.Range) cty.Value {
	s := e.symbols[name]
	switch {
	case s == nil:
		return e.fail(at, name+" is not declared")
	case s.value == nil && s.started:
		return e.fail(at, name+" depends on itself")
	case s.value == nil:
		s.started = true
		s.fault = e.catch(func() {
			if s.isLocal {
				s.value = new(e.value(s.expr, nil))
			} else {
				s.value = new(e.made(s.at, e.variable(strings.TrimPrefix(name, "var."), s)))
			}
		})
		if e.weigh(s.at, *s.value, 0) {
			e.keepSecrets(*s.value, s.sensitive)
		}
	}
	e.fault = cmp.Or(e.fault, s.fault)
	return *s.value
}

// variable is unknown if it is given no value and has no default.
func (e *evaluator) variable(name string, s *symbol) cty.Value {
	v, kind := cty.DynamicVal, cty.DynamicPseudoType
	if s.expr != nil {
		v = e.value(s.expr, nil)
	}
	isText := v.Type() == cty.DynamicPseudoType
	if s.typeExpr != nil {
		if declared, diags := typeexpr.TypeConstraint(s.typeExpr); !diags.HasErrors() {
			kind, isText = declared, false
		}
	} else if v.Type().IsPrimitiveType() {
		kind = v.Type()
	}
	fromText := func(text string) cty.Value {
		if isText || kind.IsPrimitiveType() {
			return cty.StringVal(text)
		}
		given, f := evaluateAlone([]byte(text))
		if f != nil {
			return e.fail(s.at, "the value given for var."+name+" is not valid HCL: "+f.message)
		}
		return given
	}
	var inFile *cty.Value
	for _, values := range e.given {
		if given, ok := values[name]; ok {
			inFile = &given
		}
	}
	if text, ok := e.file.Vars[name]; ok {
		v = fromText(text)
	} else if inFile != nil {
		v = *inFile
	} else if text, ok := e.file.EnvVars[name]; ok {
		v = fromText(text)
	}
	if v = e.made(s.at, v); !kind.Equals(cty.String) && !isExact(v) {
		return cty.DynamicVal
	}
	converted, err := convert.Convert(v, kind)
	if err != nil {
		return e.fail(s.at, "the value of var."+name+" is not of type "+typeexpr.TypeString(kind))
	}
	return converted
}

// keepSecrets notes the texts in a sensitive value, and in any value those under a credential's key.
func (e *evaluator) keepSecrets(v cty.Value, sensitive bool) {
	switch {
	case !v.IsKnown() || v.IsNull() || v.Type() == cty.Bool:
	case v.CanIterateElements():
		v.ForEachElement(func(key, item cty.Value) bool {
			isCredential := isMap(v) && secret.IsCredentialKey(key.AsString())
			e.keepSecrets(item, sensitive || isCredential)
			return false
		})
	case sensitive:
		if text, err := convert.Convert(v, cty.String); err == nil && known(text.AsString()) != "" {
			e.set.Secrets = append(e.set.Secrets, text.AsString())
		}
	}
}

// keepDerivedSecret notes what a function such as base64encode makes of a secret.
func (e *evaluator) keepDerivedSecret(result cty.Value, args []cty.Value) {
	holdsSecret := func(v cty.Value) bool {
		text := textOf(v)
		return text != "" && slices.ContainsFunc(e.set.Secrets, func(s string) bool { return strings.Contains(text, s) })
	}
	if e.spend(hcl.Range{}, len(e.set.Secrets)/8) && slices.ContainsFunc(args, holdsSecret) && !holdsSecret(result) && result.Type() != cty.Number {
		e.keepSecrets(result, true)
	}
}

// evaluateAlone works out an expression that comes from outside the job.
func evaluateAlone(text []byte) (cty.Value, *fault) {
	if f := checkNesting(text); f != nil {
		return cty.DynamicVal, f
	}
	expr, diags := hclsyntax.ParseExpression(text, "", hcl.InitialPos)
	if diags.HasErrors() {
		return cty.DynamicVal, firstFault(diags, hcl.Range{})
	}
	return constant(expr, text)
}

func constant(expr hcl.Expression, text []byte) (cty.Value, *fault) {
	e := &evaluator{file: &spec.File{}, set: &spec.Set{}, text: text}
	var v cty.Value
	if native, ok := expr.(hclsyntax.Expression); ok {
		v = e.value(native, nil)
	} else {
		fromJSON, diags := expr.Value(nil)
		v = e.made(expr.Range(), e.checked(expr.Range(), fromJSON, diags))
	}
	return v, cmp.Or(e.refusal, e.fault)
}

// varFiles keeps each variable file as last parsed, since every job of a folder asks for the same ones.
var varFiles sync.Map

type varFile struct {
	content []byte
	values  map[string]cty.Value
}

func readVarFile(path string) (map[string]cty.Value, error) {
	text, err := textfile.ReadFile(path)
	if err != nil {
		if pathError, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathError.Err
		}
		return nil, &spec.Error{File: path, Message: "read variable file: " + err.Error()}
	}
	if last, ok := varFiles.Load(path); ok && bytes.Equal(last.(varFile).content, text) {
		return last.(varFile).values, nil
	}
	values, f := parseVarFile(text)
	if f != nil {
		return nil, &spec.Error{File: path, Line: lineAt(text, f.offset), Message: f.message}
	}
	varFiles.Store(path, varFile{text, values})
	return values, nil
}

func parseVarFile(text []byte) (map[string]cty.Value, *fault) {
	if f := checkNesting(text); f != nil {
		return nil, f
	}
	var parsed *hcl.File
	var diags hcl.Diagnostics
	if bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) {
		if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, &struct{}{})); ok {
			return nil, &fault{int(syntax.Offset), syntax.Error()}
		}
		parsed, diags = hcljson.Parse(text, "")
	} else {
		parsed, diags = hclsyntax.ParseConfig(text, "", hcl.InitialPos)
	}
	var attributes hcl.Attributes
	if !diags.HasErrors() {
		attributes, diags = parsed.Body.JustAttributes()
	}
	if diags.HasErrors() {
		return nil, firstFault(diags, hcl.Range{})
	}
	values := make(map[string]cty.Value, len(attributes))
	for name, attribute := range attributes {
		var f *fault
		if values[name], f = constant(attribute.Expr, text); f != nil {
			return nil, f
		}
	}
	return values, nil
}
