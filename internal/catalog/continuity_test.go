package catalog_test

import (
	"testing"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
)

func TestAnEmptiedServiceMayShareItsIndexOnlyWithANamesake(t *testing.T) {
	for other, isRestore := range map[string]bool{"web": false, "db": true} {
		removed := &catalog.Instance{Service: "Web", Node: "n1", ID: "a", Indexes: catalog.Indexes{Create: 5, Modify: 5}}
		before := catalogtest.New(removed)
		after := catalogtest.New(&catalog.Instance{Service: other, Node: "n1", ID: "b", Indexes: catalog.Indexes{Create: 20, Modify: 20}})
		before.Coverage.Sites[0].Index = 10
		after.Coverage.Sites[0].Index = 20
		for key := range before.Services {
			after.Coverage.RemovalIndex[key] = 20
		}
		changes := catalog.ReplaceBreaksWithGaps(before.Coverage.Sites, after, catalog.Diff(before, after, configentry.Compare))
		testenv.Same(t, changes[0].IsRestore(), isRestore)
	}
}
