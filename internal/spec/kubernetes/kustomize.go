package kubernetes

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/filekind"
	"consul-auditor/internal/textfile"
	"consul-auditor/internal/tree"
	"consul-auditor/internal/yamlfile"
)

const (
	whatPatched = "a Kustomize patch, or what Kustomize changes"
	buildIt     = "pass the built result, as in: kustomize build OVERLAY | auditor scan --spec -"
)

// kustomization is what one kustomization file takes in and changes.
type kustomization struct {
	// inputs are files and folders. The components among them change all the inputs too.
	inputs, components []string
	patchFiles         []string
	changes            []spec.Resource
}

// Patched gives, for each of a folder's files, the resources in it that do not reach the cluster as they are written.
func Patched(files []string, namespaces spec.KubernetesNamespaces) map[string][]spec.Resource {
	byFolder := map[string]*kustomization{}
	for _, file := range files {
		if filekind.IsKustomization(file) {
			byFolder[filepath.Dir(file)] = readKustomization(file, namespaces)
		}
	}
	patched := map[string][]spec.Resource{}
	for _, folder := range slices.Sorted(maps.Keys(byFolder)) {
		k := byFolder[folder]
		for _, file := range k.patchFiles {
			patched[file] = append(patched[file], spec.Resource{})
		}
		var changes []spec.Resource
		for _, path := range reach(byFolder, folder, func(k *kustomization) []string { return k.components }) {
			if component := byFolder[path]; component != nil {
				changes = append(changes, component.changes...)
			}
		}
		for _, path := range reach(byFolder, folder, func(k *kustomization) []string { return k.inputs }) {
			patched[path] = append(patched[path], changes...)
		}
	}
	return patched
}

// reach lists a folder and all that its kustomization leads to, each once.
func reach(byFolder map[string]*kustomization, folder string, next func(*kustomization) []string) []string {
	paths := []string{folder}
	seen := map[string]bool{folder: true}
	for at := 0; at < len(paths); at++ {
		k := byFolder[paths[at]]
		if k == nil {
			continue
		}
		for _, path := range next(k) {
			if !seen[path] {
				seen[path] = true
				paths = append(paths, path)
			}
		}
	}
	return paths
}

func readKustomization(file string, namespaces spec.KubernetesNamespaces) *kustomization {
	doc := readFirstDocument(file)
	beside := func(name *tree.Node) string { return filepath.Join(filepath.Dir(file), name.String()) }
	k := &kustomization{}
	for _, component := range doc.Get("components").Children() {
		k.components = append(k.components, beside(component))
	}
	for _, input := range slices.Concat(doc.Get("resources").Children(), doc.Get("bases").Children(), doc.Get("components").Children()) {
		k.inputs = append(k.inputs, beside(input))
	}
	isSet := func(key string) bool { return doc.Get(key).String() != "" || len(doc.Get(key).Children()) > 0 }
	changesAll := slices.ContainsFunc([]string{"namePrefix", "nameSuffix", "transformers", "vars"}, isSet)
	movesAll := namespaces.Mirroring && isSet("namespace")
	if changesAll || movesAll {
		k.changes = append(k.changes, spec.Resource{})
	}
	for _, replacement := range doc.Get("replacements").Children() {
		if replacement.Get("path") != nil {
			k.changes = append(k.changes, spec.Resource{})
		}
		for _, target := range replacement.Get("targets").Children() {
			k.changes = append(k.changes, selectedBy(target.Get("select"))...)
		}
	}
	for _, key := range []string{"patches", "patchesStrategicMerge", "patchesJson6902"} {
		for _, patch := range doc.Get(key).Children() {
			path, text := patch.Get("path"), []byte(patch.Get("patch").String())
			if patch.IsScalar() && strings.Contains(patch.Text, "\n") {
				text = []byte(patch.Text)
			} else if patch.IsScalar() {
				path = patch
			}
			if path != nil {
				k.patchFiles = append(k.patchFiles, beside(path))
				text = readRegular(beside(path))
			}
			k.changes = append(k.changes, changedBy(text, patch.Get("target"))...)
		}
	}
	return k
}

// readRegular gives nothing for a file that cannot be read, on which Kustomize itself would fail.
func readRegular(path string) []byte {
	// Reading a pipe would hang.
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	text, _ := textfile.ReadFile(path)
	return text
}

func readFirstDocument(path string) *tree.Node {
	roots, _ := yamlfile.Documents(readRegular(path))
	if len(roots) == 0 {
		return nil
	}
	return new(yamlConverter).value(roots[0], 1)
}

// changedBy gives the resources that a patch applies to.
func changedBy(patch []byte, target *tree.Node) []spec.Resource {
	if target != nil {
		return selectedBy(target)
	}
	resources, _ := parse(patch)
	var changed []spec.Resource
	for _, resource := range resources {
		changed = append(changed, spec.Resource{Kind: resource.Get("kind").String(), Name: resource.Get("metadata", "name").String()})
	}
	return changed
}

// selectedBy reads a selector, whose parts are regular expressions. One that is not plain text stands for any.
func selectedBy(selector *tree.Node) []spec.Resource {
	plain := func(key string) string {
		if text := selector.Get(key).String(); regexp.QuoteMeta(text) == text {
			return text
		}
		return ""
	}
	if plain("group") != "" {
		// The group of consul-k8s has dots.
		return nil
	}
	return []spec.Resource{{Kind: plain("kind"), Name: plain("name")}}
}

func isSelected(resource *tree.Node, selectors []spec.Resource) bool {
	kind, name := resource.Get("kind").String(), resource.Get("metadata", "name").String()
	return slices.ContainsFunc(selectors, func(s spec.Resource) bool { return cmp.Or(s.Kind, kind) == kind && cmp.Or(s.Name, name) == name })
}
