package jobspec

import (
	"bytes"
	"fmt"

	"consul-auditor/internal/textfile"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// Limits on one job file. docs/sources/nomad.md states them.
const (
	maxHCLSize   = 4 << 20
	maxTokens    = 200_000
	maxDepth     = 200
	maxOperators = 10_000
	// maxItems bounds one list or map, and all the blocks that dynamic blocks make.
	maxItems = 5_000
	// maxSteps bounds evaluation. A step is an expression, a value, or bytesPerStep of text.
	maxSteps     = 1_000_000
	bytesPerStep = 32
	maxText      = 16 << 20
	// maxExponent, in bits, keeps a number short enough to print.
	maxExponent = 1024
)

// fault is an error at an offset of the text that is being read. Its message holds no value from that text.
type fault struct {
	offset  int
	message string
}

func tooDeep(offset int) *fault {
	return &fault{offset, fmt.Sprintf("nested more than %d levels deep", maxDepth)}
}

// checkNesting refuses text on which HCL's recursive parser would use up the stack.
func checkNesting(text []byte) *fault {
	if len(text) > maxHCLSize {
		return &fault{0, fmt.Sprintf("larger than %d MiB", maxHCLSize>>20)}
	}
	if err := textfile.CheckTokens(text, maxTokens); err != nil {
		return &fault{0, err.Error()}
	}
	count := func(characters string) (n int) {
		for _, c := range []byte(characters) {
			n += bytes.Count(text, []byte{c})
		}
		return n
	}
	if count("([{") <= maxDepth && count("!-?*%") <= maxOperators {
		return nil
	}
	tokens, _ := hclsyntax.LexConfig(text, "", hcl.InitialPos)
	var closers []hclsyntax.TokenType
	operators := 0
	for _, token := range tokens {
		switch token.Type {
		case hclsyntax.TokenOBrace:
			closers = append(closers, hclsyntax.TokenCBrace)
		case hclsyntax.TokenOBrack:
			closers = append(closers, hclsyntax.TokenCBrack)
		case hclsyntax.TokenOParen:
			closers = append(closers, hclsyntax.TokenCParen)
		case hclsyntax.TokenTemplateControl:
			operators++
			fallthrough
		case hclsyntax.TokenTemplateInterp:
			closers = append(closers, hclsyntax.TokenTemplateSeqEnd)
		case hclsyntax.TokenBang, hclsyntax.TokenMinus, hclsyntax.TokenQuestion, hclsyntax.TokenStar:
			operators++
		default:
			if last := len(closers) - 1; last >= 0 && closers[last] == token.Type {
				closers = closers[:last]
			}
		}
		switch {
		case len(closers) > maxDepth:
			return tooDeep(token.Range.Start.Byte)
		case operators > maxOperators:
			return &fault{token.Range.Start.Byte, fmt.Sprintf("more than %d operators", maxOperators)}
		}
	}
	return nil
}

// refuse ends all evaluation. Unlike a fault, no try() can catch it.
func (e *evaluator) refuse(at hcl.Range, format string, limit int) {
	if e.refusal == nil {
		e.refusal = &fault{at.Start.Byte, fmt.Sprintf(format, limit)}
	}
}

// spend reports whether evaluation may go on.
func (e *evaluator) spend(at hcl.Range, steps int) bool {
	if e.steps += min(steps, maxSteps+1); e.steps > maxSteps {
		e.refuse(at, "the job takes more than %d steps to evaluate", maxSteps)
	}
	return e.refusal == nil
}

// weigh spends what it costs to go through a value, and reports whether evaluation may go on.
func (e *evaluator) weigh(at hcl.Range, v cty.Value, depth int) bool {
	switch {
	case depth > maxDepth:
		e.refuse(at, "a value is nested more than %d levels deep", maxDepth)
	case !v.IsKnown() || v.IsNull():
	case v.Type() == cty.String:
		return e.spend(at, 1+len(v.AsString())/bytesPerStep)
	case v.Type() == cty.Number:
		if exponent := v.AsBigFloat().MantExp(nil); max(exponent, -exponent) > maxExponent {
			e.refuse(at, "a number needs more than %d bits", maxExponent)
		}
	case v.CanIterateElements():
		n := v.LengthInt()
		if n > maxItems {
			e.refuse(at, "a list or map has more than %d items", maxItems)
		}
		// cty takes quadratic time to find a type that suits all items.
		e.spend(at, n*n/256)
		for items := v.ElementIterator(); e.refusal == nil && items.Next(); {
			key, item := items.Element()
			if key.Type() == cty.String && key.IsKnown() && !key.IsNull() {
				e.spend(at, len(key.AsString())/bytesPerStep)
			}
			e.weigh(at, item, depth+1)
		}
	}
	return e.spend(at, 1)
}
