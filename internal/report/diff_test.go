package report

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/testkit/testenv"
)

// bracketed shows the marks as «», and drops the quotes.
func bracketed(l line) string {
	var b strings.Builder
	for _, s := range l {
		if s.Style.marksDifference() {
			s.Text = "«" + s.Text + "»"
		}
		b.WriteString(strings.ReplaceAll(s.Text, `"`, ""))
	}
	return b.String()
}

func TestCompare(t *testing.T) {
	list := func(items string) catalog.Value { return catalog.List(strings.Fields(items)) }
	long := strings.Repeat("ab.", 100)
	for _, c := range []struct {
		name        string
		a, b        catalog.Value
		left, right string
	}{
		{"one moved tag, not all that it passed", list("a b c d"), list("b c d a"), "[«a», b, c, d]", "[b, c, d, «a»]"},
		{"a duplicate", list("a a"), list("a"), "[a, «a»]", "[a]"},
		{"no moves beside a real difference", list("a b"), list("b a c"), "[a, b]", "[b, a, «c»]"},
		{"a placeholder that does not fit", list("z=${any}!"), list("z=a"), "[«z=${any}!»]", "[«z=a»]"},
		{"nothing expected", list(""), list("a"), "[]", "[«a»]"},
		{"a long list keeps a move's neighbours", list("a b c d e f g h i j"), list("a b c d e f g h j i"),
			"[…8 same, i, «j»]", "[…7 same, h, «j», i]"},
		{"short texts", catalog.Text("v1"), catalog.Text("v2"), "v1", "v2"},
		{"a word in a text", catalog.Text("registry/shop/web:stable"), catalog.Text("registry/shop/web:staging"),
			"registry/shop/web:«stable»", "registry/shop/web:«staging»"},
		{"deep inside a long text", catalog.Text(long + "x." + long), catalog.Text(long + "y." + long),
			long[:32] + "…" + long[285:] + "«x»." + long[:15] + "…", long[:32] + "…" + long[285:] + "«y»." + long[:15] + "…"},
		{"a long text against none", catalog.Text(long), catalog.Value{}, long[:120] + "…(180 more)", "(absent)"},
	} {
		left, right := tight.compare(c.a, c.b)
		if bracketed(left) != c.left || bracketed(right) != c.right {
			t.Errorf("%s:\ngot  %s  %s\nwant %s  %s", c.name, bracketed(left), bracketed(right), c.left, c.right)
		}
	}
}

func TestAPlaceholderThatFitsIsNoDifference(t *testing.T) {
	left, right := tight.compareFitted(catalog.List([]string{"z=${any}", "x"}), catalog.List([]string{"y", "z=a"}), map[int]int{0: 1})
	testenv.Same(t, []string{bracketed(left), bracketed(right)}, []string{"[z=${any}, «x»]", "[«y», z=a]"})
}

func TestWhatIsNotMarkedIsTheSame(t *testing.T) {
	tags := rapid.SliceOfN(rapid.Map(rapid.IntRange(0, 9), strconv.Itoa), 0, 30)
	testenv.Property(t, func(t *rapid.T) {
		a := tags.Draw(t, "a")
		b := rapid.OneOf(tags, rapid.Permutation(a)).Draw(t, "b")
		unmarked := func(items []string, marks []style) (rest []string) {
			for i, item := range items {
				if marks[i] == plain {
					rest = append(rest, item)
				}
			}
			return rest
		}
		left, right := markLists(a, b, nil)
		restA, restB := unmarked(a, left), unmarked(b, right)
		if slices.Contains(left, removed) || slices.Contains(right, added) {
			slices.Sort(restA)
			slices.Sort(restB)
		}
		if !slices.Equal(restA, restB) {
			t.Fatalf("%v and %v are left unmarked", restA, restB)
		}
		l, r := tight.compare(catalog.List(a), catalog.List(b))
		if shown := strings.Contains(bracketed(l)+bracketed(r), "«"); shown == slices.Equal(a, b) {
			t.Fatalf("%s and %s", bracketed(l), bracketed(r))
		}
	})
}

func TestVerboseLeavesNothingOut(t *testing.T) {
	testenv.Property(t, func(t *rapid.T) {
		stem := untrustedText().Draw(t, "stem")
		a := catalog.List([]string{"x", strings.ToValidUTF8(stem+rapid.String().Draw(t, "a"), "")})
		b := catalog.List([]string{strings.ToValidUTF8(stem+rapid.String().Draw(t, "b"), ""), "x"})
		if left, right := unlimited.compare(a, b); left.render(false) != a.String() || right.render(false) != b.String() {
			t.Fatalf("%s and %s became %s and %s", a, b, left.render(false), right.render(false))
		}
	})
}
