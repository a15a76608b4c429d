"""The trust rules, by name. Importing this package imports no torch."""

from typing import TYPE_CHECKING

from trustfed_common.errors import TrustFedError
from trustfed_common.plugins import load_class

if TYPE_CHECKING:
    from trustfed_server.rules.base import Rule, RuleContext

DEFAULT_RULE = "hmp-gae"
RULES = {
    "hmp-gae": "trustfed_server.rules.hmp_gae.rule:HmpGae",
    "hmp-gae-paper": "trustfed_server.rules.hmp_gae_paper:HmpGaePaper",
    "hmp-gae-paper-no-hyperedge-loss": "trustfed_server.rules.hmp_gae_paper:HmpGaePaperNoHyperedgeLoss",
    "gae-paper": "trustfed_server.rules.hmp_gae_paper:GaePaper",
    "mean": "trustfed_server.rules.mean:Mean",
    "krum": "trustfed_server.rules.krum:Krum",
    "multi-krum": "trustfed_server.rules.multi_krum:MultiKrum",
    "geomed": "trustfed_server.rules.geomed:GeoMed",
    "autogm": "trustfed_server.rules.autogm:AutoGM",
    "median": "trustfed_server.rules.median:Median",
    "trimmed-mean": "trustfed_server.rules.trimmed_mean:TrimmedMean",
    "centered-clipping": "trustfed_server.rules.centered_clipping:CenteredClipping",
    "clustering": "trustfed_server.rules.clustering:Clustering",
    "clipped-clustering": "trustfed_server.rules.clipped_clustering:ClippedClustering",
    "foolsgold": "trustfed_server.rules.foolsgold:FoolsGold",
    "fltrust": "trustfed_server.rules.fltrust:FLTrust",
    "bulyan": "trustfed_server.rules.bulyan:Bulyan",
    "nnm": "trustfed_server.rules.nnm:NearestNeighbourMixing",
}


def make_rule(name: str, context: RuleContext) -> Rule:
    """Build a rule from its name or a `module:Class`. Only a rule that needs the attacker count sees it."""
    from dataclasses import replace

    from trustfed_server.rules.base import Rule

    rule: type[Rule] = load_class(name, RULES, Rule)
    if rule.needs_faulty and context.faulty is None:
        raise TrustFedError(f"The rule {name} needs the number of attackers to withstand: set `faulty`.")
    if rule.needs_probe and context.probe is None:
        raise TrustFedError(f"The rule {name} needs a probe: give it evaluation data.")
    return rule(context if rule.needs_faulty else replace(context, faulty=None))
