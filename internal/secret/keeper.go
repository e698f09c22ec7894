package secret

import (
	"slices"
	"sync"
)

// Marks say what is to be masked beyond what shows itself to be a credential.
type Marks struct {
	Values []string
	Fields []Field
	// Keys name credentials, in any case. A * stands for any text.
	Keys []string
}

// Keeper holds the masker of a run. What it has been told once stays masked. It is safe for concurrent use.
type Keeper struct {
	mu    sync.Mutex
	key   []byte
	marks Marks
	// own are the auditor's own credentials.
	own []string
	// masker is nil until it is asked for.
	masker *Masker
}

// NewKeeper starts with no marks, and a random key.
func NewKeeper() *Keeper { return &Keeper{key: NewKey()} }

// Masker gives the same masker until the keeper learns something new.
func (k *Keeper) Masker() *Masker {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.masker == nil {
		k.masker = newMasker(k.marks, k.own, digestWith(k.key))
	}
	return k.masker
}

// UseKey takes the state file's key, so that a credential has the same mask in each run.
func (k *Keeper) UseKey(key []byte) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.key = key
	k.masker = nil
}

// Add takes further marks.
func (k *Keeper) Add(marks Marks) {
	k.mu.Lock()
	defer k.mu.Unlock()
	grew := []bool{addNew(&k.marks.Values, marks.Values), addNew(&k.marks.Fields, marks.Fields), addNew(&k.marks.Keys, marks.Keys)}
	if slices.Contains(grew, true) {
		k.masker = nil
	}
}

// minOwnLength keeps a trial cluster's token, such as "root", from masking that word everywhere.
const minOwnLength = 12

// AddOwn takes credentials of the auditor's own. They are no marks: one may be new at each run,
// and the stored past is not searched for it.
func (k *Keeper) AddOwn(credentials ...string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if addNew(&k.own, slices.DeleteFunc(slices.Clone(credentials), func(c string) bool { return len(c) < minOwnLength })) {
		k.masker = nil
	}
}

// addNew appends the items that the list lacks, and reports whether there were any.
func addNew[T comparable](list *[]T, items []T) bool {
	if len(items) == 0 {
		return false
	}
	before := len(*list)
	seen := make(map[T]bool, before)
	for _, item := range *list {
		seen[item] = true
	}
	for _, item := range items {
		if !seen[item] {
			seen[item] = true
			*list = append(*list, item)
		}
	}
	return len(*list) > before
}
