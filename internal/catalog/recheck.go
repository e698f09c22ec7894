package catalog

// Recheck is a part of the catalog to read again, consistently, before a verdict on it is believed.
// An empty part of a service's scope means every one that is read.
type Recheck struct {
	Services []ServiceKey
	// Nodes and Entries ask for the whole list of each.
	Nodes, Entries bool
}

// Add widens the recheck by another.
func (r *Recheck) Add(other Recheck) {
	r.Services = append(r.Services, other.Services...)
	r.Nodes = r.Nodes || other.Nodes
	r.Entries = r.Entries || other.Entries
}

// IsEmpty reports whether there is nothing to read.
func (r *Recheck) IsEmpty() bool { return len(r.Services) == 0 && !r.Nodes && !r.Entries }
