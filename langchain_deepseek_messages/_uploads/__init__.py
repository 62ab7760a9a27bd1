"""Prepares images and documents, and uploads each of them once.

A `Payload` is a file to send, after checking and scaling, and is known by the hash of its bytes. An
attachment has one, or one for each of its slices or pages. The plan decides which attachments fit
in the request, and which become placeholders. The uploader gets a file id for each payload. The
resolver runs these steps for a call, and sends images inline if uploads fail.
"""
