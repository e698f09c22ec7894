package jobspec

import (
	"maps"
	"slices"
	"strconv"

	"consul-auditor/internal/spec"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// block is a block of a job, static or made by a dynamic block. Its fields are evaluated when they are asked for.
type block struct {
	*decoder
	body  *hclsyntax.Body
	scope *scope
	label string
	line  int
	// guesses counts the dynamic blocks, at and above this one, whose collection is unknown.
	guesses int
}

// children gives the nested blocks of a kind, with dynamic ones expanded.
func (b block) children(kind string) []block {
	var found []block
	b.spend(b.body.SrcRange, 1+len(b.body.Blocks)/16)
	for _, child := range b.body.Blocks {
		label := ""
		if len(child.Labels) > 0 {
			label = child.Labels[0]
		}
		switch {
		case b.refusal != nil:
			return nil
		case child.Type == kind:
			b.spend(child.TypeRange, 10)
			found = append(found, block{b.decoder, child.Body, b.scope, label, child.TypeRange.Start.Line, b.guesses})
		case child.Type == "dynamic" && label == kind:
			found = append(found, b.expand(child, kind)...)
		}
	}
	return found
}

// child gives the last nested block of a kind.
func (b block) child(kind string) (block, bool) {
	if all := b.children(kind); len(all) > 0 {
		return all[len(all)-1], true
	}
	return block{decoder: b.decoder, body: &hclsyntax.Body{}, guesses: b.guesses}, false
}

// present is how the raw types say that a block exists.
func (b block) present(kind string) *struct{} {
	if _, ok := b.child(kind); ok {
		return &struct{}{}
	}
	return nil
}

func (b block) expand(dynamic *hclsyntax.Block, kind string) (made []block) {
	at, source := dynamic.TypeRange, expression(dynamic.Body, "for_each")
	content := slices.IndexFunc(dynamic.Body.Blocks, func(b *hclsyntax.Block) bool { return b.Type == "content" })
	if source == nil || content < 0 {
		b.fail(at, "a dynamic block needs for_each and content")
		return nil
	}
	iterator := kind
	if name := expression(dynamic.Body, "iterator"); name != nil {
		iterator = hcl.ExprAsKeyword(name)
	}
	add := func(key, value cty.Value, guesses int) (stop bool) {
		if b.expanded++; b.expanded > maxItems {
			b.refuse(at, "dynamic blocks make more than %d blocks", maxItems)
		}
		s := b.scope.with(iterator, cty.ObjectVal(map[string]cty.Value{"key": key, "value": value}))
		child := block{b.decoder, dynamic.Body.Blocks[content].Body, s, "", at.Start.Line, guesses}
		if labels := expression(dynamic.Body, "labels"); labels != nil {
			child.label = append(b.list(labels, s), "")[0]
		}
		made = append(made, child)
		return b.refusal != nil
	}
	if items, isKnown := b.collection(source, b.scope); isKnown {
		items.ForEachElement(func(key, value cty.Value) bool { return add(key, value, b.guesses) })
	} else {
		b.noteUnchecked("the number of "+kind+" blocks", at, "their for_each is unknown")
		add(cty.DynamicVal, cty.DynamicVal, b.guesses+1)
	}
	return made
}

// unsure reports whether a child may be absent although its parent is there.
func (b block) unsure(child block) bool { return child.guesses > b.guesses }

func (b block) maybe() bool { return b.guesses > 0 }

func (b block) text(name string) string {
	expr := expression(b.body, name)
	if expr == nil {
		return ""
	}
	v := b.value(expr, b.scope)
	if v.IsNull() {
		return ""
	}
	return b.seen(b.asText(v, expr))
}

// number is nil for a field that is not set.
func (b block) number(name string) *int {
	text := b.text(name)
	if text == "" {
		return nil
	}
	n, err := strconv.Atoi(text)
	if err != nil {
		// "${count}" is for a tool that fills it in before Nomad sees it.
		if n = unknownNumber; !spec.HasHole(text) && !hasPlaceholder(text) {
			b.fail(expression(b.body, name).Range(), name+" must be a whole number")
		}
	}
	return &n
}

func (b block) flag(name string) (yes, isKnown bool) {
	text := b.text(name)
	yes, err := strconv.ParseBool(text)
	return yes, err == nil || text == ""
}

func (b block) texts(name string) []string {
	expr := expression(b.body, name)
	if expr == nil {
		return nil
	}
	items := b.list(expr, b.scope)
	for _, item := range items {
		b.seen(item)
	}
	return items
}

// mapping reads "name = {...}" and "name {...}" alike. If lines is not nil, it gets each key's line.
func (b block) mapping(name string, lines map[string]int) map[string]string {
	values := map[string]string{}
	put := func(key string, v cty.Value, source hclsyntax.Expression) {
		if v.IsNull() {
			v = cty.DynamicVal
		}
		if values[b.seen(key)] = b.seen(b.asText(v, source)); lines != nil {
			lines[name+"."+key] = source.Range().Start.Line
		}
	}
	if expr := expression(b.body, name); expr != nil {
		switch v := b.value(expr, b.scope); {
		case v.IsNull():
		case !v.IsKnown():
			values[anyItems] = ""
		case !isMap(v):
			b.fail(expr.Range(), name+" must be a map")
		default:
			for key, item := range v.AsValueMap() {
				put(key, item, expr)
			}
		}
	}
	for _, child := range b.children(name) {
		if b.unsure(child) {
			values[anyItems] = ""
			continue
		}
		for _, key := range slices.Sorted(maps.Keys(child.body.Attributes)) {
			expr := child.body.Attributes[key].Expr
			put(key, b.value(expr, child.scope), expr)
		}
	}
	return values
}

func (b block) place(fields ...string) place {
	at := place{line: b.line, lines: map[string]int{}}
	for _, field := range fields {
		if attribute := b.body.Attributes[field]; attribute != nil {
			at.lines[field] = attribute.SrcRange.Start.Line
		}
	}
	return at
}
