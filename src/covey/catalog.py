"""The features that make up a workspace."""

from covey.access.feature import ACCESS
from covey.clusters.feature import CLUSTERS
from covey.core.feature import CORE
from covey.core.operations import Features
from covey.exchanges.feature import EXCHANGES
from covey.federations.feature import FEDERATIONS
from covey.groups.feature import GROUPS
from covey.pools.feature import POOLS
from covey.studies.feature import STUDIES

FEATURES = Features(CORE, POOLS, STUDIES, EXCHANGES, CLUSTERS, GROUPS, ACCESS, FEDERATIONS)
