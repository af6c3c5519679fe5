"""Send a model's folder to a Hugging Face repository."""

from typing import Final

from huggingface_hub import CommitOperationAdd, HfApi

from pulse_interop.model.trained import FILES, TrainedModel
from pulse_interop.outputs import temporary_folder
from pulse_interop.schemas.errors import InputError

_CARD: Final = """# {repository}

A model of ICU stays, made with pulse-interop.

```python
import pulse_interop as pi

risks = pi.load_model("{repository}").predict(dataset)
```
"""


def upload(model: TrainedModel, repository: str, private: bool, token: str | None) -> str:
    """Return the commit's URL. A repository's own README is kept."""
    with temporary_folder() as folder:
        model.write(folder)
        files = [CommitOperationAdd(name, folder / name) for name in FILES]
        hub = HfApi(token=token)
        try:
            repository = hub.create_repo(repository, private=private, exist_ok=True).repo_id
            existing = hub.model_info(repository)
            if private and not existing.private:
                raise InputError(
                    f"{repository} already exists and is public, so nothing was sent. "
                    "To publish the model there, pass private=False."
                )
            if "README.md" not in (file.rfilename for file in existing.siblings or ()):
                card = _CARD.format(repository=repository)
                files.append(CommitOperationAdd("README.md", card.encode()))
            message = f"Upload model version {model.version}"
            return hub.create_commit(repository, files, commit_message=message).commit_url
        except InputError:
            raise
        except Exception as error:
            # The error's own text may quote the request.
            raise InputError(
                f"Could not push to {repository} ({type(error).__name__}). Check the name, as in "
                "owner/name, the connection, and that your token may write there."
            ) from None
