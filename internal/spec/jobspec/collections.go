package jobspec

import (
	"consul-auditor/internal/spec"

	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

func (e *evaluator) object(x *hclsyntax.ObjectConsExpr, s *scope) cty.Value {
	fields := make(map[string]cty.Value, len(x.Items))
	for _, item := range x.Items {
		key := e.asText(e.value(item.KeyExpr, s), item.KeyExpr)
		if spec.HasHole(key) {
			return cty.DynamicVal
		}
		fields[key] = e.value(item.ValueExpr, s)
	}
	return e.made(x.Range(), cty.ObjectVal(fields))
}

// collection is the value of an expression that must be a list, set or map. It reports whether that is known.
func (e *evaluator) collection(expr hclsyntax.Expression, s *scope) (cty.Value, bool) {
	v := e.value(expr, s)
	if v.IsKnown() && !isCollection(v) {
		e.fail(expr.Range(), "this must be a list or a map")
	}
	return v, isCollection(v)
}

func (e *evaluator) loop(x *hclsyntax.ForExpr, outer *scope) cty.Value {
	source, isKnown := e.collection(x.CollExpr, outer)
	if !isKnown {
		return cty.DynamicVal
	}
	var items []cty.Value
	groups := map[string][]cty.Value{}
	for each := source.ElementIterator(); e.refusal == nil && each.Next(); {
		key, item := each.Element()
		s := outer.with(x.KeyVar, key).with(x.ValVar, item)
		if x.CondExpr != nil {
			if wanted, isKnown := e.boolean(x.CondExpr, s); !isKnown {
				return cty.DynamicVal
			} else if !wanted {
				continue
			}
		}
		if x.KeyExpr == nil {
			items = append(items, e.value(x.ValExpr, s))
			continue
		}
		name := e.asText(e.value(x.KeyExpr, s), x.KeyExpr)
		switch {
		case spec.HasHole(name):
			return cty.DynamicVal
		case len(groups[name]) > 0 && !x.Group:
			return e.fail(x.KeyExpr.Range(), "two items have the same key")
		}
		groups[name] = append(groups[name], e.value(x.ValExpr, s))
	}
	if x.KeyExpr == nil {
		return e.made(x.Range(), cty.TupleVal(items))
	}
	fields := make(map[string]cty.Value, len(groups))
	for name, group := range groups {
		if fields[name] = group[0]; x.Group {
			fields[name] = cty.TupleVal(group)
		}
	}
	return e.made(x.Range(), cty.ObjectVal(fields))
}

func (e *evaluator) splat(x *hclsyntax.SplatExpr, s *scope) cty.Value {
	var items []cty.Value
	switch source := e.value(x.Source, s); {
	case !source.IsKnown():
		return cty.DynamicVal
	case source.IsNull():
	case isCollection(source) && !isMap(source):
		items = source.AsValueSlice()
	default:
		items = []cty.Value{source}
	}
	for i, item := range items {
		items[i] = e.value(x.Each, s.with(splatItem, item))
	}
	return e.made(x.Range(), cty.TupleVal(items))
}

// list gives the items of a list of texts. Where a part of it is unknown, anyItems takes that part's place.
func (e *evaluator) list(expr hclsyntax.Expression, s *scope) []string {
	switch v := e.value(expr, s); {
	case v.IsNull():
		return nil
	case isCollection(v) && !isMap(v):
		return e.asTexts(v, expr)
	case v.IsKnown():
		e.fail(expr.Range(), "this must be a list")
	case e.fault == nil && e.refusal == nil:
		switch x := expr.(type) {
		case *hclsyntax.ScopeTraversalExpr:
			if local := e.symbols[symbolName(x.Traversal)]; local != nil && local.isLocal && len(x.Traversal) == 2 {
				return e.list(local.expr, nil)
			}
		case *hclsyntax.FunctionCallExpr:
			if x.Name == "concat" && !x.ExpandFinal {
				var items []string
				for _, part := range x.Args {
					items = append(items, e.list(part, s)...)
				}
				return items
			}
		}
	}
	return []string{anyItems}
}
