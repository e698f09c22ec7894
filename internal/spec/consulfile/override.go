package consulfile

import (
	"path/filepath"
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
)

// Override applies what an agent does with a folder of definitions. The services are in order of path, and those
// of other origins pass through.
//
// Of two definitions with one ID in an agent's folder, such as consul.d, the later wins, unless each is in a configuration
// that names its own node. Any other folder may hold a file for each host, so there both stand.
// An agent does not enter its folder's subfolders, so what they define may be absent.
func Override(services []*spec.Service) []*spec.Service {
	type slot struct {
		catalog.Scope
		agent, id string
	}
	taken, folders := map[slot]bool{}, map[string]bool{}
	kept := make([]*spec.Service, 0, len(services))
	for _, s := range slices.Backward(services) {
		if s.Origin == spec.ConsulFile && s.ID != nil {
			at := slot{s.Scope, filepath.Dir(s.Source.File), s.ID.String()}
			folders[at.agent] = true
			if s.Lines[nodeNameLine] > 0 || !isAgentFolder(at.agent) {
				at.agent = s.Source.File
			}
			if taken[at] {
				continue
			}
			taken[at] = true
		}
		kept = append(kept, s)
	}
	slices.Reverse(kept)
	for i, s := range kept {
		above := filepath.Dir(filepath.Dir(s.Source.File))
		if s.Origin == spec.ConsulFile && above != filepath.Dir(s.Source.File) && folders[above] && isAgentFolder(above) {
			optional := *s
			optional.Count.Min = 0
			kept[i] = &optional
		}
	}
	return kept
}

func isAgentFolder(path string) bool {
	if path == "." {
		path, _ = filepath.Abs(path)
	}
	return filepath.Ext(path) == ".d"
}
