package jobspec

import (
	"bytes"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"

	"consul-auditor/internal/spec"
)

// evaluator works out HCL2 expressions on demand. It walks them itself because HCL's own evaluation has no bound
// on its work, knows nothing of Nomad's runtime variables, and forgets all of a text of which a part is unknown.
type evaluator struct {
	file *spec.File
	set  *spec.Set
	// text is the source of the expressions.
	text    []byte
	symbols map[string]*symbol
	given   []map[string]cty.Value

	steps, depth int
	// After a fault evaluation goes on, with unknown values.
	fault, refusal *fault
}

// scope holds the names bound by for expressions and dynamic blocks.
type scope struct {
	name  string
	value cty.Value
	outer *scope
}

func (s *scope) with(name string, value cty.Value) *scope { return &scope{name, value, s} }

func (s *scope) find(name string) (cty.Value, bool) {
	for ; s != nil; s = s.outer {
		if s.name == name {
			return s.value, true
		}
	}
	return cty.DynamicVal, false
}

const splatItem = "*"

func literal(v cty.Value, at hcl.Range) hclsyntax.Expression {
	return &hclsyntax.LiteralValueExpr{Val: v, SrcRange: at}
}

func (e *evaluator) fail(at hcl.Range, message string) cty.Value {
	if e.fault == nil {
		e.fault = &fault{at.Start.Byte, message}
	}
	return cty.DynamicVal
}

// catch runs work and returns its fault, which is then forgotten.
func (e *evaluator) catch(work func()) (caught *fault) {
	earlier := e.fault
	e.fault = nil
	work()
	caught, e.fault = e.fault, earlier
	return caught
}

func (e *evaluator) checked(at hcl.Range, v cty.Value, diags hcl.Diagnostics) cty.Value {
	if diags.HasErrors() {
		return e.fail(at, diags[0].Summary)
	}
	return v
}

// made accounts for a new value.
func (e *evaluator) made(at hcl.Range, v cty.Value) cty.Value {
	if !e.weigh(at, v, 0) {
		return cty.DynamicVal
	}
	return v
}

// delegate has HCL apply one operation to operands that are already worked out.
func (e *evaluator) delegate(at hcl.Range, operation hclsyntax.Expression, context *hcl.EvalContext) cty.Value {
	v, diags := operation.Value(context)
	return e.made(at, e.checked(at, v, diags))
}

func (e *evaluator) value(expr hclsyntax.Expression, s *scope) cty.Value {
	at := expr.Range()
	e.depth++
	defer func() { e.depth-- }()
	if e.depth > 2*maxDepth {
		e.refuse(at, "an expression and those that it refers to are nested more than %d levels deep", 2*maxDepth)
	}
	if !e.spend(at, 1) {
		return cty.DynamicVal
	}
	switch x := expr.(type) {
	case *hclsyntax.LiteralValueExpr:
		return e.made(at, x.Val)
	case *hclsyntax.ParenthesesExpr:
		return e.value(x.Expression, s)
	case *hclsyntax.TemplateWrapExpr:
		return e.value(x.Wrapped, s)
	case *hclsyntax.TemplateExpr:
		var out strings.Builder
		for _, part := range x.Parts {
			out.WriteString(e.asText(e.value(part, s), part))
		}
		return cty.StringVal(out.String())
	case *hclsyntax.TemplateJoinExpr:
		parts := e.value(x.Tuple, s)
		if !isCollection(parts) {
			return cty.DynamicVal
		}
		return cty.StringVal(strings.Join(e.asTexts(parts, x), ""))
	case *hclsyntax.ScopeTraversalExpr:
		return e.reference(x, s)
	case *hclsyntax.RelativeTraversalExpr:
		return e.traverse(at, e.value(x.Source, s), x.Traversal)
	case *hclsyntax.AnonSymbolExpr:
		item, _ := s.find(splatItem)
		return item
	case *hclsyntax.IndexExpr:
		v, diags := hcl.Index(e.value(x.Collection, s), e.exact(x.Key, s), &at)
		return e.checked(at, v, diags)
	case *hclsyntax.ConditionalExpr:
		switch yes, isKnown := e.boolean(x.Condition, s); {
		case !isKnown:
			return cty.DynamicVal
		case yes:
			return e.value(x.TrueResult, s)
		}
		return e.value(x.FalseResult, s)
	case *hclsyntax.UnaryOpExpr:
		return e.delegate(at, &hclsyntax.UnaryOpExpr{Op: x.Op, Val: literal(e.exact(x.Val, s), at)}, nil)
	case *hclsyntax.BinaryOpExpr:
		return e.binary(x, s)
	case *hclsyntax.TupleConsExpr:
		items := make([]cty.Value, len(x.Exprs))
		for i, item := range x.Exprs {
			items[i] = e.value(item, s)
		}
		return e.made(at, cty.TupleVal(items))
	case *hclsyntax.ObjectConsExpr:
		return e.object(x, s)
	case *hclsyntax.ObjectConsKeyExpr:
		if name := hcl.ExprAsKeyword(x.Wrapped); name != "" && !x.ForceNonLiteral {
			return cty.StringVal(name)
		}
		return e.value(x.Wrapped, s)
	case *hclsyntax.ForExpr:
		return e.loop(x, s)
	case *hclsyntax.SplatExpr:
		return e.splat(x, s)
	case *hclsyntax.FunctionCallExpr:
		return e.call(x, s)
	}
	return cty.DynamicVal
}

// binary lets && and || guard their right side.
func (e *evaluator) binary(x *hclsyntax.BinaryOpExpr, s *scope) cty.Value {
	at, left := x.Range(), e.exact(x.LHS, s)
	var right cty.Value
	switch {
	case x.Op == hclsyntax.OpLogicalAnd && left.RawEquals(cty.False), x.Op == hclsyntax.OpLogicalOr && left.RawEquals(cty.True):
		return left
	case !left.IsKnown():
		return cty.DynamicVal
	default:
		right = e.exact(x.RHS, s)
	}
	return e.delegate(at, &hclsyntax.BinaryOpExpr{Op: x.Op, LHS: literal(left, at), RHS: literal(right, at)}, nil)
}

// exact is the value of an expression that will be looked into, and so is unknown if any of it is.
func (e *evaluator) exact(expr hclsyntax.Expression, s *scope) cty.Value {
	if v := e.made(expr.Range(), e.value(expr, s)); isExact(v) {
		return v
	}
	return cty.DynamicVal
}

// Text such as this becomes a number of any size where one is wanted.
var hugeNumber = lazyRegexp(`^[-+]?[0-9.]+[eEpP][-+]?[0-9]{4,}$`)

func isExact(v cty.Value) bool {
	switch {
	case !v.IsKnown():
		return false
	case v.IsNull():
	case v.Type() == cty.String:
		return !spec.HasHole(v.AsString()) && !hugeNumber().MatchString(v.AsString())
	case v.CanIterateElements():
		return !v.ForEachElement(func(_, item cty.Value) bool { return !isExact(item) })
	}
	return true
}

func isCollection(v cty.Value) bool { return v.IsKnown() && !v.IsNull() && v.CanIterateElements() }

func isMap(v cty.Value) bool { return v.Type().IsMapType() || v.Type().IsObjectType() }

func (e *evaluator) boolean(expr hclsyntax.Expression, s *scope) (yes, isKnown bool) {
	v, err := convert.Convert(e.exact(expr, s), cty.Bool)
	if err != nil || v.IsNull() {
		v = e.fail(expr.Range(), "this must be true or false")
	}
	return v.RawEquals(cty.True), v.IsKnown()
}

// asText gives a hole for an unknown value.
func (e *evaluator) asText(v cty.Value, source hclsyntax.Expression) string {
	text, err := convert.Convert(e.made(source.Range(), v), cty.String)
	if err != nil || text.IsNull() {
		text = e.fail(source.Range(), "this must be text")
	}
	if !text.IsKnown() {
		return spec.Hole(describe(source))
	}
	return text.AsString()
}

func (e *evaluator) asTexts(list cty.Value, source hclsyntax.Expression) (texts []string) {
	for _, item := range list.AsValueSlice() {
		texts = append(texts, e.asText(item, source))
	}
	return texts
}

// describe labels a hole. It quotes no value, as that may be a secret.
func describe(expr hclsyntax.Expression) string {
	switch x := expr.(type) {
	case *hclsyntax.TemplateWrapExpr:
		return describe(x.Wrapped)
	case *hclsyntax.FunctionCallExpr:
		return x.Name + "()"
	case *hclsyntax.ScopeTraversalExpr:
		return symbolName(x.Traversal)
	}
	return "unknown"
}

// symbolName gives the first two names of a traversal, such as var.region.
func symbolName(path hcl.Traversal) string {
	if len(path) > 1 {
		switch step := path[1].(type) {
		case hcl.TraverseAttr:
			return path.RootName() + "." + step.Name
		case hcl.TraverseIndex:
			if step.Key.Type() == cty.String {
				return path.RootName() + "." + step.Key.AsString()
			}
		}
	}
	return path.RootName()
}

func (e *evaluator) traverse(at hcl.Range, v cty.Value, path hcl.Traversal) cty.Value {
	for _, step := range path {
		index, isIndex := step.(hcl.TraverseIndex)
		if !isIndex {
			continue
		}
		if !e.weigh(at, index.Key, 0) || !isExact(index.Key) {
			return cty.DynamicVal
		}
	}
	v, diags := path.TraverseRel(v)
	return e.checked(at, v, diags)
}

func (e *evaluator) reference(x *hclsyntax.ScopeTraversalExpr, s *scope) cty.Value {
	at, root := x.Range(), x.Traversal.RootName()
	if v, ok := s.find(root); ok {
		return e.traverse(at, v, x.Traversal[1:])
	}
	if root == "var" || root == "local" {
		if name := symbolName(x.Traversal); name != root {
			return e.traverse(at, e.resolve(name, at), x.Traversal[2:])
		}
		return cty.DynamicVal
	}
	// Any other name is left for run time. Nomad puts its source text in its place, spaces included.
	before, after := bytes.TrimRight(e.text[:at.Start.Byte], " "), bytes.TrimLeft(e.text[at.End.Byte:], " ")
	source := at.SliceBytes(e.text)
	if bytes.HasSuffix(before, []byte("${")) && bytes.HasPrefix(after, []byte("}")) {
		source = e.text[len(before) : len(e.text)-len(after)]
	}
	return cty.StringVal("${" + string(source) + "}")
}
